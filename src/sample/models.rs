//! The convolutions of well-known networks at batch 1, from their published architectures.
//! Padding follows the usual PyTorch implementations.

use crate::case::{Axis, Case, Op};

type Build = fn() -> Net;

const MODELS: [(&str, Build); 11] = [
    ("vgg16", || vgg([2, 2, 3, 3, 3])),
    ("vgg19", || vgg([2, 2, 4, 4, 4])),
    ("resnet50", resnet50),
    ("mobilenet_v2", mobilenet_v2),
    ("efficientnet_b0", efficientnet_b0),
    ("convnext_t", convnext_t),
    ("vit_b16", vit_b16),
    ("unet2d", unet2d),
    ("unet3d", unet3d),
    ("whisper_stem", whisper_stem),
    ("dcgan_generator", dcgan_generator),
];

pub fn check_name(name: &str) -> Result<String, String> {
    let names = MODELS.map(|(name, _)| name);
    if names.contains(&name) {
        Ok(name.to_owned())
    } else {
        Err(format!(
            "unknown model {name:?}; use one of {}",
            names.join(", ")
        ))
    }
}

/// Each model's name and all its convolutions in order, repeats included.
pub fn all() -> impl Iterator<Item = (&'static str, Vec<Case>)> {
    MODELS
        .into_iter()
        .map(|(name, build)| (name, build().layers))
}

/// A network under construction, and the shape of its current activation.
struct Net {
    layers: Vec<Case>,
    channels: i64,
    field: Vec<i64>,
    bias: bool,
}

impl Net {
    fn new(channels: i64, field: &[i64], bias: bool) -> Self {
        Self {
            layers: Vec::new(),
            channels,
            field: field.to_vec(),
            bias,
        }
    }

    fn push(
        &mut self,
        op: Op,
        groups: i64,
        channels: i64,
        (kernel, stride, pad): (i64, i64, i64),
    ) -> &mut Self {
        let case = Case {
            op,
            groups,
            in_channels_per_group: self.channels / groups,
            out_channels_per_group: channels / groups,
            bias: self.bias,
            ..Case::new(
                self.field
                    .iter()
                    .map(|&field| Axis::layer(field, kernel, stride, pad))
                    .collect(),
            )
        };
        self.channels = channels;
        self.field = case.axes.iter().map(|axis| axis.output(op)).collect();
        self.layers.push(case);
        self
    }

    fn padded(&mut self, channels: i64, kernel: i64, stride: i64) -> &mut Self {
        self.push(Op::Conv, 1, channels, (kernel, stride, kernel / 2))
    }

    fn unpadded(&mut self, channels: i64, kernel: i64, stride: i64) -> &mut Self {
        self.push(Op::Conv, 1, channels, (kernel, stride, 0))
    }

    fn pointwise(&mut self, channels: i64) -> &mut Self {
        self.unpadded(channels, 1, 1)
    }

    fn depthwise(&mut self, kernel: i64, stride: i64) -> &mut Self {
        self.push(
            Op::Conv,
            self.channels,
            self.channels,
            (kernel, stride, kernel / 2),
        )
    }

    /// A U-Net's step up. The skip connection's channels then join the result's.
    fn upsample(&mut self, channels: i64, skip_channels: i64) {
        self.push(Op::Transposed, 1, channels, (2, 2, 0));
        self.channels += skip_channels;
    }

    fn pool(&mut self) {
        for size in &mut self.field {
            *size /= 2;
        }
    }

    /// Adds layers beside the main path.
    fn branch(&mut self, build: impl FnOnce(&mut Self)) {
        let mut side = Self::new(self.channels, &self.field, self.bias);
        build(&mut side);
        self.layers.append(&mut side.layers);
    }
}

fn vgg(depths: [usize; 5]) -> Net {
    let mut net = Net::new(3, &[224, 224], true);
    for (depth, channels) in depths.into_iter().zip([64, 128, 256, 512, 512]) {
        for _ in 0..depth {
            net.padded(channels, 3, 1);
        }
        net.pool();
    }
    net
}

/// Version 1.5, which strides in the 3×3 convolution.
fn resnet50() -> Net {
    let mut net = Net::new(3, &[224, 224], false);
    net.padded(64, 7, 2).pool();
    for (width, blocks, stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        net.branch(|shortcut| {
            shortcut.unpadded(4 * width, 1, stride);
        });
        for block in 0..blocks {
            net.pointwise(width)
                .padded(width, 3, if block == 0 { stride } else { 1 })
                .pointwise(4 * width);
        }
    }
    net
}

/// Each stage is (expansion, channels, blocks, stride, kernel).
fn inverted_residuals(stages: [(i64, i64, usize, i64, i64); 7], squeeze_and_excite: bool) -> Net {
    let mut net = Net::new(3, &[224, 224], false);
    net.padded(32, 3, 2);
    for (expansion, channels, blocks, stride, kernel) in stages {
        for block in 0..blocks {
            let input = net.channels;
            if expansion > 1 {
                net.pointwise(input * expansion);
            }
            net.depthwise(kernel, if block == 0 { stride } else { 1 });
            if squeeze_and_excite {
                net.branch(|gate| {
                    gate.field = vec![1, 1];
                    gate.bias = true;
                    gate.pointwise(input / 4).pointwise(input * expansion);
                });
            }
            net.pointwise(channels);
        }
    }
    net.pointwise(1280);
    net
}

fn mobilenet_v2() -> Net {
    let stages = [
        (1, 16, 1, 1, 3),
        (6, 24, 2, 2, 3),
        (6, 32, 3, 2, 3),
        (6, 64, 4, 2, 3),
        (6, 96, 3, 1, 3),
        (6, 160, 3, 2, 3),
        (6, 320, 1, 1, 3),
    ];
    inverted_residuals(stages, false)
}

fn efficientnet_b0() -> Net {
    let stages = [
        (1, 16, 1, 1, 3),
        (6, 24, 2, 2, 3),
        (6, 40, 2, 2, 5),
        (6, 80, 3, 2, 3),
        (6, 112, 3, 1, 5),
        (6, 192, 4, 2, 5),
        (6, 320, 1, 1, 3),
    ];
    inverted_residuals(stages, true)
}

fn convnext_t() -> Net {
    let mut net = Net::new(3, &[224, 224], true);
    for (channels, blocks, patch) in [(96, 3, 4), (192, 3, 2), (384, 9, 2), (768, 3, 2)] {
        net.unpadded(channels, patch, patch);
        for _ in 0..blocks {
            net.depthwise(7, 1)
                .pointwise(4 * channels)
                .pointwise(channels);
        }
    }
    net
}

fn vit_b16() -> Net {
    let mut net = Net::new(3, &[224, 224], true);
    net.unpadded(768, 16, 16);
    net
}

fn unet2d() -> Net {
    let mut net = Net::new(1, &[572, 572], true);
    for channels in [64, 128, 256, 512] {
        net.unpadded(channels, 3, 1).unpadded(channels, 3, 1).pool();
    }
    net.unpadded(1024, 3, 1).unpadded(1024, 3, 1);
    for channels in [512, 256, 128, 64] {
        net.upsample(channels, channels);
        net.unpadded(channels, 3, 1).unpadded(channels, 3, 1);
    }
    net.pointwise(2);
    net
}

fn unet3d() -> Net {
    let mut net = Net::new(3, &[116, 132, 132], true);
    for channels in [32, 64, 128] {
        net.unpadded(channels, 3, 1)
            .unpadded(2 * channels, 3, 1)
            .pool();
    }
    net.unpadded(256, 3, 1).unpadded(512, 3, 1);
    for channels in [256, 128, 64] {
        net.upsample(2 * channels, channels);
        net.unpadded(channels, 3, 1).unpadded(channels, 3, 1);
    }
    net.pointwise(3);
    net
}

/// At the width of the `base` model.
fn whisper_stem() -> Net {
    let mut net = Net::new(80, &[3000], true);
    net.padded(512, 3, 1).padded(512, 3, 2);
    net
}

fn dcgan_generator() -> Net {
    let mut net = Net::new(100, &[1, 1], false);
    net.push(Op::Transposed, 1, 1024, (4, 1, 0));
    for channels in [512, 256, 128, 3] {
        net.push(Op::Transposed, 1, channels, (4, 2, 1));
    }
    net
}

#[cfg(test)]
mod tests {
    fn layers(model: &str) -> Vec<crate::case::Case> {
        super::all().find(|(name, _)| *name == model).unwrap().1
    }

    #[test]
    fn costs_match_the_published_ones() {
        // Whole-model GMAC at 224×224, less the classifier's.
        for (model, gmac) in [
            ("vgg16", 15.35),
            ("vgg19", 19.51),
            ("resnet50", 4.09),
            ("mobilenet_v2", 0.3),
            ("efficientnet_b0", 0.385),
            ("convnext_t", 4.46),
        ] {
            let total = layers(model).iter().map(|layer| layer.macs()).sum::<u64>() as f64 / 1e9;
            assert!((total / gmac - 1.0).abs() < 0.01, "{model}: {total}");
        }
    }

    #[test]
    fn outputs_have_the_published_shapes() {
        let output = |model| layers(model).last().unwrap().y_shape();
        assert_eq!(output("unet2d"), [1, 2, 388, 388]);
        assert_eq!(output("unet3d"), [1, 3, 28, 44, 44]);
        assert_eq!(output("dcgan_generator"), [1, 3, 64, 64]);
        assert_eq!(output("whisper_stem"), [1, 512, 1500]);
        assert_eq!(output("vit_b16"), [1, 768, 14, 14]);
    }
}
