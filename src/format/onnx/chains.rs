//! Activations that a model writes as several nodes.

use super::Reader;
use super::proto::Node;
use crate::case::PostOp;
use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

/// What a node reads besides the newest value.
#[derive(Clone, Copy)]
enum Other {
    Nothing,
    /// The activation's input.
    Y,
    /// That times a half, from a node of its own.
    HalfOfY,
    Number(f32),
    Bounds(f32, f32),
}
use Other::{Bounds, HalfOfY, Nothing, Number, Y};

type Link = (&'static str, Other);

const GATE: Link = ("Mul", Y);
const HALVE: Link = ("Mul", Number(0.5));
const ERF: Link = ("Erf", Nothing);
const PLUS_ONE: Link = ("Add", Number(1.0));
const OVER_ROOT: Link = ("Div", Number(SQRT_2));
const TIMES_ROOT: Link = ("Mul", Number(FRAC_1_SQRT_2));
const PLUS_THREE: Link = ("Add", Number(3.0));
const RELU6: Link = ("Clip", Bounds(0.0, 6.0));
const SIXTH: Link = ("Div", Number(6.0));

const CHAINS: &[(PostOp, &[Link])] = &[
    (PostOp::Silu, &[("Sigmoid", Nothing), GATE]),
    (PostOp::HardGate, &[("HardSigmoid", Nothing), GATE]),
    (
        PostOp::Mish,
        &[("Softplus", Nothing), ("Tanh", Nothing), GATE],
    ),
    (PostOp::GeluErf, &[OVER_ROOT, ERF, PLUS_ONE, GATE, HALVE]),
    (PostOp::GeluErf, &[OVER_ROOT, ERF, PLUS_ONE, HALVE, GATE]),
    (
        PostOp::GeluErf,
        &[OVER_ROOT, ERF, PLUS_ONE, ("Mul", HalfOfY)],
    ),
    (PostOp::GeluErf, &[TIMES_ROOT, ERF, PLUS_ONE, GATE, HALVE]),
    (
        PostOp::GeluErf,
        &[TIMES_ROOT, ERF, PLUS_ONE, ("Mul", HalfOfY)],
    ),
    (PostOp::HardSwish, &[PLUS_THREE, RELU6, SIXTH, GATE]),
    (PostOp::HardSwish, &[PLUS_THREE, RELU6, GATE, SIXTH]),
];

impl<'a> Reader<'a, '_> {
    fn is_number(&self, name: &str, wanted: f32) -> bool {
        // A 16-bit model has rounded its constants.
        matches!(self.numbers(name).as_deref(), Some([number]) if (number - wanted).abs() < 1e-3)
    }

    fn is_link(&self, node: &Node, (operator, other): Link, last: &str, y: &str) -> bool {
        let commutes = matches!(operator, "Add" | "Mul");
        let operand = match [node.input(0), node.input(1)] {
            [first, second] if first == last => second,
            [first, _] if commutes => first,
            _ => return false,
        };
        node.operator == operator
            && match other {
                Nothing => true,
                Y => operand == y,
                HalfOfY => (self.known.producer(operand)).is_some_and(|half| {
                    self.is_link(half, HALVE, y, y) && half.inputs.iter().any(|it| it == y)
                }),
                Number(number) => self.is_number(operand, number),
                Bounds(least, most) => self.clip_bounds(node) == Some(vec![least, most]),
            }
    }

    /// The activation that starts at `y`, with its nodes.
    pub(super) fn chain(&self, y: &'a str) -> Option<(PostOp, Vec<&'a Node>)> {
        let follow = |&(post_op, links): &(PostOp, &[Link])| {
            let mut nodes: Vec<&Node> = Vec::new();
            for &link in links {
                let last = nodes.last().map_or(y, |node| node.output());
                let readers = self.uses.readers(last);
                if last != y && (readers.len() > 1 || self.uses.outputs.contains(last)) {
                    return None;
                }
                let mut readers = readers.iter();
                nodes.push(readers.find(|node| self.is_link(node, link, last, y))?);
            }
            Some((post_op, nodes))
        };
        CHAINS.iter().find_map(follow)
    }
}
