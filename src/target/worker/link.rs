//! One worker process: requests out, and results back in the same order.

use super::start::Started;
use crate::case::{EveryKey, Extra, Output, Tensor, spare_buffer};
use crate::oracle::{Reply, Returned, Test};
use crate::target::channel::{Channel, Lost, Received};
use crate::target::memory;
use crate::target::protocol::{ExtraShape, Placement, Request, Response, Status, VALUE_BYTES};
use crate::target::shared::SharedFile;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

/// Below this, a copy through the pipe costs less than the extra system calls.
const MIN_SHARED_BYTES: u64 = 48 << 10;
const MAX_QUEUED_BYTES: u64 = 4 << 20;
/// A worker that has grown by this much is replaced, as JIT caches never stop growing.
const MAX_GROWTH_BYTES: u64 = 2 << 30;
const REQUESTS_PER_GROWTH_CHECK: u64 = 64;

struct Sent {
    id: u64,
    bytes: u64,
    shared: Option<SharedTensors>,
}

/// The shared file of a request, and where its tensors are in it.
struct SharedTensors {
    file: SharedFile,
    inputs: Vec<Placement>,
    result: Placement,
}

pub struct Answer {
    pub response: Response,
    pub result: Tensor,
    pub extras: Vec<(Extra, Reply)>,
    /// False if bytes that we did not read are still in the pipe.
    pub is_in_step: bool,
}

pub struct Link {
    pub channel: Channel,
    shares_memory: bool,
    scratch: PathBuf,
    sent: VecDeque<Sent>,
    spare_files: Vec<SharedFile>,
    next_id: u64,
    first_size: Option<u64>,
    next_growth_check: u64,
}

impl Link {
    pub fn new(started: Started, scratch: PathBuf) -> Self {
        Self {
            channel: started.channel,
            shares_memory: started.hello.shared_memory,
            scratch,
            sent: VecDeque::new(),
            spare_files: Vec::new(),
            next_id: 0,
            first_size: None,
            next_growth_check: 0,
        }
    }

    pub fn is_used(&self) -> bool {
        self.next_id > 0
    }

    pub fn unanswered(&self) -> usize {
        self.sent.len()
    }

    /// Two requests keep the worker busy. More smooth out uneven ones, while they are small.
    pub fn has_room(&self, depth: usize) -> bool {
        let queued_bytes: u64 = self.sent.iter().map(|sent| sent.bytes).sum();
        self.sent.len() < depth && (self.sent.len() < 2 || queued_bytes < MAX_QUEUED_BYTES)
    }

    /// `together` goes with the first request of a batch.
    pub fn send(&mut self, test: &Test, together: Option<usize>) {
        let id = self.next_id;
        self.next_id += 1;
        let bytes = test.case.bytes();
        let mut shared = None;
        if self.shares_memory && bytes >= MIN_SHARED_BYTES {
            shared = self.share(id, test).ok();
            // Where the system refuses shared memory, the pipe is only slower.
            self.shares_memory = shared.is_some();
        }
        let (file, mut request) = match shared {
            Some((file, request)) => (Some(file), request),
            None => (None, Request::new(id, &test.case, test.inputs(), None)),
        };
        request.together = together;
        let wanted = |(name, shape)| ExtraShape {
            name,
            shape,
            dtype: None,
        };
        request.extras = test.extra_shapes().map(wanted).collect();
        request.write(test.inputs(), &mut self.channel.outgoing);
        self.sent.push_back(Sent {
            id,
            bytes,
            shared: file.map(|file| SharedTensors {
                file,
                inputs: request.tensors,
                result: request.result,
            }),
        });
        self.channel.flush();
    }

    fn share<'a>(
        &mut self,
        id: u64,
        test: &'a Test,
    ) -> std::io::Result<(SharedFile, Request<EveryKey<'a>>)> {
        let mut file = self.spare_file(test.case.bytes())?;
        let request = Request::new(id, &test.case, test.inputs(), Some(file.path.clone()));
        file.fill(test.inputs(), &request.tensors, &request.result)?;
        Ok((file, request))
    }

    /// The smallest file that is large enough, else the largest, so that few grow large.
    fn spare_file(&mut self, bytes: u64) -> std::io::Result<SharedFile> {
        self.spare_files.sort_by_key(|file| file.size);
        if self.spare_files.is_empty() {
            return SharedFile::create(&self.scratch);
        }
        let largest = self.spare_files.len() - 1;
        let fitting = self
            .spare_files
            .iter()
            .position(|file| file.size as u64 >= bytes);
        Ok(self.spare_files.remove(fitting.unwrap_or(largest)))
    }

    /// The answer to the oldest request, which was for `test`.
    pub fn receive(&mut self, test: &Test, deadline: Instant) -> Received<Answer> {
        let Sent { id, shared, .. } = self.sent.pop_front().expect("a request was sent");
        let mut response: Response = match self.channel.read_message(deadline)? {
            Ok(response) => response,
            Err(lost) => return Ok(Err(lost)),
        };
        if response.id != id {
            return Ok(Err(Lost::Garbled(format!(
                "answered request {} when {id} was due",
                response.id
            ))));
        }
        let mut result = Tensor {
            shape: std::mem::take(&mut response.shape),
            data: Vec::new(),
        };
        let shape = test.case.result_shape();
        let length: usize = shape.iter().product();
        let has_result = response.status == Status::Ok && result.shape == shape;
        let is_inline = has_result && response.bytes == VALUE_BYTES * length;
        if is_inline {
            result.data = spare_buffer(length);
            if let Err(lost) = self
                .channel
                .read_exact(bytemuck::cast_slice_mut(&mut result.data), deadline)?
            {
                return Ok(Err(lost));
            }
        }
        let is_in_step = is_inline || response.bytes == 0;
        let mut extras = Vec::new();
        for given in response.extras.iter().filter(|_| is_in_step) {
            match self.receive_extra(test, given, deadline)? {
                Ok(reply) => extras.push((given.name, reply)),
                Err(lost) => return Ok(Err(lost)),
            }
        }
        if let Some(shared) = shared {
            let mut read = || {
                if has_result && response.bytes == 0 {
                    result.data = spare_buffer(length);
                    shared.file.read(&shared.result, &mut result.data)?;
                }
                shared.file.changed(test.inputs(), &shared.inputs)
            };
            let Ok(changed) = read() else {
                return Ok(Err(Lost::Garbled("truncated the shared memory".into())));
            };
            response.damaged.extend(changed);
            response.damaged.sort();
            response.damaged.dedup();
            self.spare_files.push(shared.file);
        }
        Ok(Ok(Answer {
            is_in_step,
            response,
            result,
            extras,
        }))
    }

    fn receive_extra(
        &mut self,
        test: &Test,
        given: &ExtraShape,
        deadline: Instant,
    ) -> Received<Reply> {
        let Some((_, wanted)) = test.extra_shapes().find(|(name, _)| *name == given.name) else {
            let problem = format!("sent {}, which was not asked for", given.name);
            return Ok(Err(Lost::Garbled(problem)));
        };
        let length = if given.shape == wanted {
            wanted.iter().product()
        } else {
            0
        };
        let mut result = Tensor {
            shape: given.shape.clone(),
            data: vec![0.0; length],
        };
        let read = self
            .channel
            .read_exact(bytemuck::cast_slice_mut(&mut result.data), deadline)?;
        let described = Returned {
            name: Output::Y.name().into(),
            shape: given.shape.clone(),
            dtype: given.dtype.clone(),
        };
        Ok(read.map(|()| Reply {
            outputs: vec![described],
            ..result.into()
        }))
    }

    /// Whether the worker's private memory has grown too far. Always false without `/proc`.
    pub fn is_bloated(&mut self) -> bool {
        if self.next_id < self.next_growth_check {
            return false;
        }
        self.next_growth_check = self.next_id + REQUESTS_PER_GROWTH_CHECK;
        let Some(size) = memory::resident(self.channel.process.id()) else {
            return false;
        };
        let first_size = *self.first_size.get_or_insert(size);
        size > first_size + MAX_GROWTH_BYTES
    }
}
