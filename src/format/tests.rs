use super::*;
use crate::case::Supports;
use crate::sample::{Sampler, Selection, Space, Trial};
use std::path::Path;

fn import(text: &str) -> Result<Vec<String>, String> {
    Ok(import_cases(text)?.iter().map(Case::to_string).collect())
}

fn import_cases(text: &str) -> Result<Vec<Case>, String> {
    let mut cases = Vec::new();
    let mut keep = |trial: Trial| {
        cases.extend(trial.cases);
        Ok(())
    };
    let mut importer = Importer::new(false, &mut keep);
    let read = importer.read_text(Path::new("input"), &mut text.as_bytes());
    read.and_then(|()| importer.verdict(&[]))
        .map_err(|error| error.to_string())?;
    Ok(cases)
}

fn drawn(space: Space, supports: Supports) -> impl Iterator<Item = Case> {
    let sampler = Sampler::new(Selection::new(space, 0), supports, Vec::new()).unwrap();
    (0..3000).flat_map(move |index| sampler.trial(index).unwrap().cases)
}

#[test]
fn our_own_notation_round_trips() {
    for case in drawn(Space::Wide, Supports::everything())
        .chain(drawn(Space::Classic, Supports::everything()))
    {
        let sequence = [case.in_pass(crate::case::Pass::BwdData), case];
        assert_eq!(
            import_cases(&native::case_file(&sequence)).unwrap(),
            sequence
        );
    }
}

#[test]
fn poplibs_commands_round_trip() {
    for case in
        drawn(Space::Wide, poplibs::supports()).chain(drawn(Space::Classic, poplibs::supports()))
    {
        let line = |as_json| {
            format!(
                "12: CMD='x' {}",
                shell::join(&poplibs::arguments(std::slice::from_ref(&case), as_json))
            )
        };
        assert!(reads_back(&line(false), &case), "{}", line(false));
        let from_json = import_cases(&line(true)).unwrap();
        assert_eq!(
            (&from_json[0].axes, from_json[0].macs(), from_json[0].dtype),
            (&case.axes, case.macs(), case.dtype)
        );
    }
}

#[test]
fn benchdnn_and_miopen_commands_describe_the_same_convolution() {
    let mut exact = [0, 0];
    for case in drawn(Space::Wide, Supports::everything()) {
        for (tool, command) in equivalent_commands(&case) {
            let read =
                &import_cases(&command).unwrap_or_else(|cause| panic!("{command}: {cause}"))[0];
            let triples = |case: &Case| {
                case.axes
                    .iter()
                    .map(|axis| axis.triples(case.op))
                    .collect::<Vec<_>>()
            };
            let meaning = |case: &Case| {
                (
                    triples(case),
                    case.w_shape(),
                    case.y_shape(),
                    case.pass,
                    case.dtype,
                    case.bias,
                    case.layout,
                    case.post_ops.clone(),
                )
            };
            assert_eq!(meaning(read), meaning(&case), "{tool}: {command}");
        }
        for (count, line) in exact.iter_mut().zip([
            benchdnn::batch_line(&case, None).filter(|_| benchdnn::expresses(&case)),
            miopen::command(&case).filter(|_| miopen::expresses(&case)),
        ]) {
            let want = Case {
                data: Data::default(),
                ..case.clone()
            };
            if let Some(line) = &line {
                assert_eq!(import_cases(line), Ok(vec![want]), "{line}");
            }
            *count += line.iter().count();
        }
    }
    assert!(exact.iter().all(|&count| count > 200), "{exact:?}");
}

#[test]
fn descriptors_follow_benchdnns_conventions() {
    for (descriptor, case) in [
        (
            "mb1ic8ih10oc4kh3ph1",
            "batch=1 groups=1 in=8 out=4 field=10x10 kernel=3x3 pad_lower=1x1 pad_upper=1x1",
        ),
        (
            "ic4ih8oc4oh4kh3sh2n\"tail*3\"",
            "batch=2 groups=1 in=4 out=4 field=8x8 kernel=3x3 stride=2x2 pad_upper=1x1",
        ),
        (
            "g2_ic4oc6_iw12kw3dw1",
            "batch=2 groups=2 in=2 out=3 field=12 kernel=3 dilation=2",
        ),
        (
            "ic1iw8oc1kw3sw2",
            "batch=2 groups=1 in=1 out=1 field=8 kernel=3 stride=2",
        ),
        (
            "ic1oc1iw9ow5kw1",
            "batch=2 groups=1 in=1 out=1 field=9 kernel=1 pad_lower=-2 pad_upper=-2",
        ),
        (
            "ic1oc1ih5kh2sh2iw4kw1",
            "batch=2 groups=1 in=1 out=1 field=5x4 kernel=2x1 stride=2x1",
        ),
        (
            "ic1oc1id3kd2",
            "batch=2 groups=1 in=1 out=1 field=3x3x3 kernel=2x2x2",
        ),
    ] {
        assert_eq!(
            import(descriptor).unwrap(),
            [format!("conv fwd f32 {case} bias")]
        );
    }
}

#[test]
fn batch_options_multiply_and_stay_in_force() {
    let text = "--dir=FWD_D,BWD_D --dt=f32, \\\n   bf16 # four\nic1oc1\\\niw4kw1\n--dir= --dt=u8:s8:f32 --mb=7\nic1oc1iw5kw1\n--reset ic1oc1iw6kw1";
    let kinds: Vec<String> = import(text)
        .unwrap()
        .iter()
        .map(|case| case.split(" groups").next().unwrap().replace("conv ", ""))
        .collect();
    assert_eq!(
        kinds,
        [
            "fwd f32 batch=2",
            "fwd bf16 batch=2",
            "bwd_data f32 batch=2",
            "bwd_data bf16 batch=2",
            "fwd u8 batch=7",
            "fwd f32 batch=2"
        ]
    );
}

#[test]
fn every_verbose_layout_reads_alike() {
    let log = std::fs::read_to_string("fixtures/import/verbose.log").unwrap();
    let want = "conv fwd f32 batch=3 groups=2 in=5 out=3 field=9x7 kernel=3x2 stride=2x1 dilation=1x2 pad_lower=1x0 pad_upper=1x0 bias";
    let lines: Vec<&str> = log
        .lines()
        .filter(|line| line.contains(",exec,") && line.contains(",convolution,"))
        .collect();
    assert_eq!(lines.len(), 6);
    for line in lines {
        assert_eq!(import(line).unwrap(), [want], "{line}");
    }
    let transposed = "transposed bwd_data bf16 batch=1 groups=1 in=4 out=2 field=5 kernel=3 stride=2 pad_lower=1 pad_upper=1 output_padding=1 dy=channels_last";
    assert_eq!(import(&log).unwrap(), [want, transposed]);
}

#[test]
fn miopen_lines_follow_the_drivers_conventions() {
    let logged = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 11 -k 4 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -m conv -g 2 -F 1 -t 1";
    assert_eq!(
        import(logged),
        import("--dir=FWD_D --dt=f16 g2mb2ic8oc4_ih9kh3sh2ph1dh0_iw11kw2sw1pw0dw1")
    );
    let defaults =
        import("MIOpenDriver bnorm -n 1\nMIOpenDriver.exe conv \\\n -y 4 -z same").unwrap();
    assert_eq!(defaults.len(), 3);
    assert_eq!(
        defaults[2],
        "conv bwd_weights f32 batch=100 groups=1 in=3 out=32 field=32x32 kernel=4x3 pad_lower=1x1 pad_upper=1x1"
    );
}

#[test]
fn an_unreadable_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("ic4oc4ih8kh3zz1", "unknown key \"zz\""),
        ("ic4__oc4ih8kh3", "expected a key"),
        ("g3ic4oc6ih8kh3", "3 groups do not divide"),
        ("ic4oc4ih8kh3ph-1", "ph is -1"),
        ("ic4oc4ih8kh3iw8", "kw is missing"),
        ("ic4oc4id8kd1ih8kh3", "d keys"),
        ("ic4oc4ih99999999999999999999kh3", "not a whole number"),
        ("--batch=nowhere", "cannot find"),
        ("MIOpenDriver conv -k x", "not a whole number"),
        (
            "MIOpenDriver conv -n 1 -c 4 -H 9",
            "cut short: it has no -W",
        ),
        (
            "conv -n 1 -c 4 -H 9 -W 9 -k 2 -y 3 -x 3 -p 1",
            "it has no -q",
        ),
        ("MIOpenDriver conv --pad_hh 1", "unknown flag --pad_hh"),
        ("MIOpenDriver conv --in_layout NH", "the layout is"),
        (
            "single_conv_layer --input-channels=1 --output-channels=1 --field=4 --strid=2",
            "unknown flag --strid",
        ),
        (
            "--dri=BWD_W ic1oc1iw4kw1",
            "--dri (no such option) on line 2",
        ),
        (
            "./benchdnn --conv --dt=bf16",
            "cut short: it has no problem",
        ),
        ("mb1 ic3 ih20 oc8 kh5", "\"ic3\" is only a part"),
        ("--dt bf16 ic1oc1iw4kw1", "stray word \"bf16\""),
        ("-dt=bf16 ic1oc1iw4kw1", "stray word \"-dt=bf16\""),
        ("--stag=ac ic1oc1iw4kw1", "is no layout"),
        ("--dt=u8:s8 ic1oc1iw4kw1", "not one type or three"),
        ("mb1ic3ih20oc8kh5 sh2", "\"sh2\" is only a part"),
        ("g2 ic4ih20oc8kh5", "\"g2\" is only a part"),
        ("MIOpenDriver conv -g 2", "do not divide"),
        ("dnnl_verbose,exec,cpu,convolution,jit", "cut short"),
        (
            "single_conv_layer --input-channels=1 --output-channels=1 --field={4} --kernel-size={1,2}",
            "2 values for 1 axes",
        ),
        ("{\"field\": [4], \"kernel\": 9}", "larger than"),
    ] {
        let error = import(&format!("starting --batch=32\n{line}")).unwrap_err();
        assert!(
            error.contains("input:2: ") && error.contains(cause),
            "{line}: {error}"
        );
    }
    assert!(
        import("nothing to see\n{\"loss\": 1}")
            .unwrap_err()
            .contains("no convolution")
    );
}

const LOGGED: &str = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 3 -c 16 -H 10 -W 12 -k 4 \
    -y 3 -x 5 -p 1 -q 2 -u 2 -v 1 -l 1 -j 1 --in_layout NHWC --fil_layout NHWC --out_layout NHWC -m trans -g 2 -F 4 -t 1";

fn long_commands() -> [String; 6] {
    let classic = drawn(Space::Classic, poplibs::supports()).next().unwrap();
    let script = |as_json| {
        let arguments = poplibs::arguments(std::slice::from_ref(&classic), as_json);
        format!("CMD=single_conv_layer {}", shell::join(&arguments))
    };
    [
        LOGGED.into(),
        "./benchdnn --conv --dir=BWD_W,FWD_D --dt=bf16:bf16:f32 --stag=acdb --dtag=acdb --attr-post-ops=sum+relu --mb=12 \
         g2mb1ic16ih20oc8oh11kh5sh2ph3n\"stem\"".into(),
        "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,backward_weights,src:bf16::blocked:acb::f0 \
         wei:bf16:a:blocked:abc::f0 bia:undef::undef::: dst:bf16::blocked:acb::f0,,alg:convolution_direct,\
         mb2_ic8oc4_iw30ow48kw3sw1dw0pw10,0.25".into(),
        "./bin/test_conv2d --half --cmode trans --group-count 2 --input 1 4 16 17 --weights 4 3 2 2 \
         --pads_strides_dilations 1 0 2 2 1 1 --in_layout NHWC --disable-forward".into(),
        script(false),
        script(true),
    ]
}

fn wrapped(command: &str, width: usize, at_spaces: bool) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), command);
    while rest.len() > width {
        let space = rest[1..=width].rfind(' ').filter(|_| at_spaces);
        let (line, more) = rest.split_at(space.map_or(width, |space| space + 1));
        lines.push(line);
        rest = if at_spaces { more.trim_start() } else { more };
    }
    lines.push(rest);
    lines
}

#[test]
fn a_wrapped_command_reads_whole_or_is_refused() {
    let mut wrong = Vec::new();
    for command in long_commands() {
        let whole = import_cases(&command).unwrap();
        let mut refused = Vec::new();
        for (width, at_spaces) in (40..160).flat_map(|width| [(width, false), (width, true)]) {
            let lines = wrapped(&command, width, at_spaces).join("\n");
            match import_cases(&format!("step 1\n{lines}\nstep 1 ends\n\n{lines}")) {
                Ok(cases) if cases == whole => {}
                Ok(_) => wrong.push(format!("misread:\n{lines}")),
                Err(cause) => refused.push(format!("{cause}:\n{lines}")),
            }
        }
        // A break within a flag's name or within a list can be read in two ways.
        if refused.len() > 24 {
            wrong.extend(refused);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn a_logged_command_that_is_cut_is_never_filled_with_defaults() {
    let start = LOGGED.find("./bin").unwrap();
    for end in start..=LOGGED.find("4 -t").unwrap() {
        let error = import(&format!("{}\nstep 1 ends", &LOGGED[..end])).unwrap_err();
        assert!(error.contains("input:1: "), "{error}");
    }
}

#[test]
fn a_pasted_command_reads_as_it_was_typed() {
    let arguments = "convfp16 -n 2 -c 12 -H 17 -W 9 -k 20 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -g 2 -F 4";
    let driver = format!("MIOpenDriver {arguments}");
    let problem = "--dir=BWD_W --dt=bf16 mb1ic3ih20oc8kh5";
    for (pasted, typed) in [
        (arguments, &*driver),
        (&driver.replace(" -", "\u{a0}–"), &driver),
        (&format!("{driver} -f GKC01 -I NGC01 -O NGK01"), &driver),
        (&format!("{driver}\nwith -F 2 it passes\n-----"), &driver),
        ("–-dir=BWD_W\n—dt=bf16\nmb1ic3ih20oc8kh5n“stem”", problem),
        (&format!("--alg=\n## Backward\n{problem}"), problem),
        (
            &format!("./benchdnn -v5 --pool ic1iw4kw1\nbenchdnn --conv\n{problem}"),
            problem,
        ),
        ("ic1oc1iw4kw1n\nic1oc1iw5kw1n", "ic1oc1iw4kw1 ic1oc1iw5kw1"),
        ("--DIR=bwd_w --dt=bf16 MB1IC3IH20OC8KH5", problem),
        (
            "10:01 --dir=BWD_W --dt=bf16\n10:02 mb1ic3ih20oc8kh5 fails",
            problem,
        ),
        (
            &format!("--epochs=3\n./benchdnn -v5 --mode=P {problem} | tee log"),
            problem,
        ),
        (
            "{“field”: [4], “kernel”: 2}",
            "{\"field\": [4], \"kernel\": 2}",
        ),
    ] {
        assert_eq!(import(pasted), Ok(import(typed).unwrap()), "{pasted}");
    }
}

#[test]
fn a_model_with_any_byte_changed_is_refused_or_gives_valid_cases() {
    for name in ["float.onnx", "quantized.onnx", "layers.tflite"] {
        let model = std::fs::read(format!("fixtures/import/{name}")).unwrap();
        let mut cases = 0;
        for (place, change) in
            (0..model.len()).flat_map(|place| [(place, 0x01), (place, 0x7e), (place, 0x80)])
        {
            let mut changed = model.clone();
            changed[place] ^= change;
            let mut check = |trial: Trial| {
                cases += 1;
                assert_eq!(trial.cases[0].validate(), Ok(()), "{name} at {place}");
                Ok(())
            };
            _ = Importer::new(true, &mut check).read_bytes(
                Path::new(name),
                &mut &changed[..],
                false,
            );
        }
        assert!(cases > model.len(), "{name}");
    }
}
