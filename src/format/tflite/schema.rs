//! The parts of a `.tflite` file that we read. The numbers are those of LiteRT's `schema.fbs`.

use crate::case::Dtype;
use crate::format::Parsed;
use flatbuffers::{
    Follow, ForwardsUOffset, InvalidFlatbuffer, Vector, Verifiable, Verifier, VerifierOptions,
};

/// Tables may be shared, so that a small file could otherwise list any number of them.
const MAX_TABLES: usize = 1 << 20;
const MAX_AXES: usize = 8;
const MAX_CHANNELS: usize = 1 << 16;
const MAX_NAME: usize = 1000;

pub const DEQUANTIZE: i32 = 6;
const CUSTOM: i32 = 32;
pub const INT32: i8 = 2;

/// Those that a report names. Any other goes by its number.
const OPERATORS: &str = "0=ADD 1=AVERAGE_POOL_2D 2=CONCATENATION 3=CONV_2D 4=DEPTHWISE_CONV_2D 6=DEQUANTIZE 9=FULLY_CONNECTED \
    14=LOGISTIC 17=MAX_POOL_2D 18=MUL 19=RELU 21=RELU6 22=RESHAPE 23=RESIZE_BILINEAR 25=SOFTMAX 28=TANH 34=PAD 39=TRANSPOSE \
    40=MEAN 41=SUB 45=STRIDED_SLICE 54=PRELU 67=TRANSPOSE_CONV 97=RESIZE_NEAREST_NEIGHBOR 98=LEAKY_RELU 114=QUANTIZE \
    117=HARD_SWISH 126=BATCH_MATMUL 132=CONV_3D 141=CONV_3D_TRANSPOSE 150=GELU 171=STABLEHLO_CONVOLUTION";

/// Each field is verified as it is read.
#[derive(Clone, Copy)]
pub struct Table<'a>(flatbuffers::Table<'a>);

impl<'a> Follow<'a> for Table<'a> {
    type Inner = Self;

    unsafe fn follow(buffer: &'a [u8], place: usize) -> Self {
        // SAFETY: the caller has verified a table there.
        Self(unsafe { flatbuffers::Table::new(buffer, place) })
    }
}

impl Verifiable for Table<'_> {
    fn run_verifier(verifier: &mut Verifier, place: usize) -> Result<(), InvalidFlatbuffer> {
        verifier.visit_table(place).map(|table| _ = table.finish())
    }
}

fn damaged(cause: InvalidFlatbuffer) -> String {
    let cause = cause.to_string();
    format!(
        "the LiteRT model is damaged or cut short: {}",
        cause.lines().next().unwrap_or_default()
    )
}

impl<'a> Table<'a> {
    fn get<T: Follow<'a> + Verifiable + 'a>(self, field: u16) -> Parsed<Option<T::Inner>> {
        let slot = flatbuffers::field_index_to_field_offset(field);
        let options = VerifierOptions::default();
        let mut verifier = Verifier::new(&options, self.0.buf());
        let table = verifier.visit_table(self.0.loc()).map_err(damaged)?;
        table.visit_field::<T>("", slot, false).map_err(damaged)?;
        // SAFETY: the field has just been verified as a `T`.
        Ok(unsafe { self.0.get::<T>(slot, None) })
    }

    pub fn number<T: Follow<'a, Inner = T> + Verifiable + 'a>(
        self,
        field: u16,
        default: T,
    ) -> Parsed<T> {
        Ok(self.get::<T>(field)?.unwrap_or(default))
    }

    fn table(self, field: u16) -> Parsed<Option<Self>> {
        self.get::<ForwardsUOffset<Self>>(field)
    }

    fn text(self, field: u16) -> Parsed<String> {
        let bytes = self.vector::<u8>(field)?.bytes();
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]).into())
    }

    fn vector<T: Follow<'a> + 'a>(self, field: u16) -> Parsed<Vector<'a, T>>
    where
        Vector<'a, T>: Verifiable,
    {
        Ok(self
            .get::<ForwardsUOffset<Vector<T>>>(field)?
            .unwrap_or_default())
    }

    fn sizes(self, field: u16) -> Parsed<Vec<i64>> {
        Ok(self
            .vector::<i32>(field)?
            .iter()
            .take(MAX_AXES)
            .map(i64::from)
            .collect())
    }
}

type Tables<'a> = Vector<'a, ForwardsUOffset<Table<'a>>>;

fn entry<'a>(tables: Tables<'a>, index: i64, what: &str) -> Parsed<Table<'a>> {
    let place = usize::try_from(index)
        .ok()
        .filter(|&place| place < tables.len());
    place
        .map(|place| tables.get(place))
        .ok_or(format!("the model has no {what} {index}"))
}

pub struct Operator<'a> {
    pub code: i32,
    pub name: String,
    /// Those of the tensors, with -1 for one that is left out.
    pub inputs: Vec<i64>,
    pub output: i64,
    pub options: Option<Table<'a>>,
}

#[derive(Default)]
pub struct Tensor<'a> {
    pub name: String,
    pub shape: Vec<i64>,
    /// The shape, with -1 for each size that is open. It may be empty if none is.
    pub signature: Vec<i64>,
    pub element_type: i8,
    /// Empty unless it is a dense constant.
    pub bytes: &'a [u8],
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub scaled_axis: i32,
}

impl Tensor<'_> {
    pub fn dtype(&self) -> Option<Dtype> {
        let known = [
            (0, Dtype::F32),
            (1, Dtype::F16),
            (3, Dtype::U8),
            (9, Dtype::I8),
        ];
        let found = known
            .into_iter()
            .find(|(code, _)| *code == self.element_type);
        found.map(|(_, dtype)| dtype)
    }
}

pub struct Graph<'a> {
    pub inputs: Vector<'a, i32>,
    pub operators: Vec<Operator<'a>>,
    tensors: Tables<'a>,
    buffers: Tables<'a>,
    contents: &'a [u8],
}

impl<'a> Graph<'a> {
    pub fn tensor(&self, index: i64) -> Parsed<Tensor<'a>> {
        let table = entry(self.tensors, index, "tensor")?;
        let mut tensor = Tensor {
            shape: table.sizes(0)?,
            element_type: table.number(1, 0)?,
            name: table.text(3)?,
            signature: table.sizes(7)?,
            ..Tensor::default()
        };
        if let Some(quantization) = table.table(4)? {
            tensor.scales = quantization
                .vector::<f32>(2)?
                .iter()
                .take(MAX_CHANNELS)
                .collect();
            tensor.zero_points = quantization
                .vector::<i64>(3)?
                .iter()
                .take(MAX_CHANNELS)
                .collect();
            tensor.scaled_axis = quantization.number(6, 0)?;
        }
        let (buffer, sparsity) = (table.number(2, 0u32)?, table.table(6)?);
        if buffer > 0 && sparsity.is_none() {
            let buffer = entry(self.buffers, buffer.into(), "buffer")?;
            // Its bytes may come after the tables.
            let (offset, size) = (
                buffer.number(1, 0u64)? as usize,
                buffer.number(2, 0u64)? as usize,
            );
            tensor.bytes = match offset {
                0 | 1 => buffer.vector::<u8>(0)?.bytes(),
                _ => (self
                    .contents
                    .get(offset..)
                    .and_then(|rest| rest.get(..size)))
                .ok_or("the LiteRT model is cut short")?,
            };
        }
        Ok(tensor)
    }
}

fn operator<'a>(table: Table<'a>, codes: Tables) -> Parsed<Operator<'a>> {
    let kind = entry(codes, table.number(0, 0u32)?.into(), "operator code")?;
    // Early files have only the narrow field.
    let code = kind.number(3, 0i32)?.max(kind.number(0, 0i8)?.into());
    let prefix = format!("{code}=");
    let name = match OPERATORS.split(' ').find_map(|it| it.strip_prefix(&prefix)) {
        Some(name) => name.into(),
        None if code == CUSTOM => kind.text(1)?,
        None => format!("operator {code}"),
    };
    Ok(Operator {
        code,
        name,
        inputs: table.sizes(1)?,
        output: table.sizes(2)?.first().copied().unwrap_or(-1),
        options: table.table(4)?,
    })
}

/// The first is the model's own, and the others are its branches, loops and further signatures.
pub fn graphs(contents: &[u8]) -> Parsed<Vec<Graph<'_>>> {
    let model = flatbuffers::root::<Table>(contents).map_err(damaged)?;
    let (codes, buffers): (Tables, Tables) = (model.vector(1)?, model.vector(4)?);
    let (mut graphs, mut tables) = (Vec::new(), 0);
    for graph in model.vector::<ForwardsUOffset<Table>>(2)? {
        let (tensors, operators): (Tables, Tables) = (graph.vector(0)?, graph.vector(3)?);
        tables += 1 + tensors.len() + operators.len();
        if tables > MAX_TABLES {
            return Err(format!("it has over {MAX_TABLES} tensors and operators"));
        }
        let operators = operators.iter().map(|table| operator(table, codes));
        graphs.push(Graph {
            inputs: graph.vector(1)?,
            operators: operators.collect::<Parsed<_>>()?,
            tensors,
            buffers,
            contents,
        });
    }
    Ok(graphs)
}
