//! Reports, the timeline and `plan`.

use crate::common::Place;

const HOSTILE: &str = "<script>alert(1)</script> ]]> ``` | [a](http://x) $(touch pwned) '\"&";

#[test]
fn junit_has_a_failure_for_each_new_finding() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 400 --fault channel-tail,weight-offset --out run")
        .exits(1);
    let xml = place.read("run/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(
        document
            .descendants()
            .filter(|node| node.has_tag_name("failure"))
            .count(),
        2
    );
    assert_eq!(document.root_element().attribute("failures"), Some("2"));
    let time = |node: roxmltree::Node| node.attribute("time").unwrap().parse::<f64>().unwrap();
    let mut total = 0.0;
    for case in document
        .descendants()
        .filter(|it| it.has_tag_name("testcase"))
    {
        assert_eq!(case.attribute("classname"), Some("convfuzz.builtin"));
        total += time(case);
    }
    // A case that has both faults counts for each.
    assert!(total > 0.9 * time(document.root_element()));
    let page = place.read("run/report.html");
    let sections = ["findings", "throughput", "coverage", "timeline"]
        .map(|id| page.find(&format!("id=\"{id}\"")).unwrap());
    assert!(
        sections.is_sorted() && page.contains("class=\"wrong\"") && page.contains("never tried")
    );
}

#[test]
fn a_persons_edits_outlive_every_rewrite() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 200 --fault channel-tail --out run")
        .exits(1);
    let finding = place.first_finding("run");
    let listing = || place.sh("ls -R run").out;
    let untouched = listing();
    let edit = |name: &str| {
        let edited = place.read(name) + "\nMy notes.\n";
        place.write(name, &edited);
        edited
    };
    let own = ["README.md", "case.json", "repro.sh"].map(|name| format!("{finding}/{name}"));
    let edited = own.each_ref().map(|name| edit(name));
    for command in ["report run", "run --resume --out run"] {
        place.run(command).exits(1);
        assert_eq!(own.each_ref().map(|name| place.read(name)), edited);
        assert_eq!(listing(), untouched);
    }

    // A report is always current, so there the edit moves.
    let report = edit("run/report.md");
    // Findings that the run no longer has: one as it was written, and one that was edited.
    place
        .sh(&format!(
            "cp -R {finding} run/findings/ed17ed && rm {}",
            own.join(" ")
        ))
        .exits(0);
    place.run("report run").exits(1);
    place
        .sh(&format!("cp -R {finding} run/findings/01d"))
        .exits(0);
    place.run("run --resume --out run").exits(1);
    assert_eq!(place.read("run/report.md.1"), report);
    assert!(!place.read("run/report.md").contains("My notes"));
    assert_eq!(place.read("run/finding-ed17ed.1/README.md"), edited[0]);
    assert_eq!(place.sh("ls run/findings").out.lines().count(), 1);
    assert!(!place.path("run/finding-01d.1").exists());

    // An earlier release kept no digests, so any of its files may have been edited.
    place.sh(&format!("rm {finding}/.written")).exits(0);
    let (fresh, edited) = (place.read(&own[0]), edit(&own[0]));
    place.run("report run").exits(1);
    assert_eq!(place.read(&own[0]), edited);
    assert_eq!(place.read(&format!("{}.new", own[0])), fresh);
}

#[test]
fn the_short_help_of_run_has_a_dozen_flags() {
    let place = Place::new();
    let flags = |help: &str| {
        let text = place.run(help).exits(0).out;
        let flag = regex::Regex::new(r"(?m)^ {2,6}(-\w, )?--[a-z-]+").unwrap();
        flag.find_iter(&text).count()
    };
    // And --help itself.
    assert_eq!(flags("run -h"), 12 + 1);
    assert!(flags("run --help") > 40);
    place.run("run -h").says("--reference").says("--binary");
}

#[test]
fn a_targets_text_stays_text() {
    let place = Place::new();
    let mut said = format!("error: {HOSTILE} \x1b[2J\x07\u{ffff}").into_bytes();
    said.extend(b"\xff\n```\ntouch pwned\n");
    place.write("said", said);
    place.script("conv", "cat said; exit 1");
    place.sh("mv conv '<b>$(touch pwned)'").exits(0);
    let ran =
        place.sh("SECRET=hunter2 convfuzz run --binary './<b>$(touch pwned)' --seed 1 --cases 2 --out run").exits(1);
    assert!(!ran.out.contains(['\x1b', '\x07']));

    let xml = place.read("run/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert!(document.descendants().any(|node| {
        node.attribute("message")
            .is_some_and(|message| message.contains(HOSTILE))
    }));
    let page = place.read("run/report.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<b>"));
    let directory = place.first_finding("run");
    for name in ["run/report.md".into(), format!("{directory}/README.md")] {
        let (markdown, mut fence) = (place.read(&name), None);
        for line in markdown.lines() {
            match fence {
                None if line.starts_with("```") => fence = Some(line),
                None => assert!(
                    !line.contains('<') && !line.contains("](http"),
                    "{name}: {line}"
                ),
                Some(open) => fence = fence.filter(|_| !line.starts_with(open)),
            }
        }
        assert!(fence.is_none() && markdown.contains(HOSTILE));
    }
    place
        .sh(&format!("sh {directory}/repro.sh"))
        .exits(1)
        .says("FAILED: status 1");
    place
        .sh(place.findings("run")[0]["command"].as_str().unwrap())
        .exits(1)
        .says("TestFailure");
    assert!(!place.path("pwned").exists());
    place.sh("grep -r hunter2 run").exits(1);
}

#[test]
fn report_runs_nothing_and_replay_says_what_it_runs() {
    let place = Place::new();
    place.script("conv", "touch started; exit 1");
    place
        .run("run --binary ./conv --seed 1 --cases 1 --out run")
        .exits(1);
    place
        .sh("rm started run/report.html; convfuzz report run")
        .exits(1);
    assert!(!place.path("started").exists() && place.path("run/report.html").exists());
    place
        .run(&format!("replay {}", place.first_finding("run")))
        .exits(1)
        .says("running --binary")
        .says("/conv");
}

#[test]
fn the_timeline_and_the_averages_show_where_time_goes() {
    let place = Place::new();
    place
        .run("run --seed 400 --cases 300 --jobs 1 --window 7 --out run")
        .exits(0)
        .says("; wait ")
        .says(", target ");
    let averages = &place.summary("run")["moving_averages"];
    assert!(
        averages["window"] == 7
            && averages["wait_seconds"].as_f64() > Some(0.0)
            && averages["target_seconds"].as_f64() > Some(0.0)
    );
    let plain = place
        .run("report run --timeline --columns 2000 --step 10us")
        .exits(0)
        .says("_400 ")
        .says("Idle: ")
        .says("Busy: ");
    assert!(!plain.out.contains("generate"));
    place
        .run("report run --timeline --harness --columns 2000")
        .exits(0)
        .says("generate");
}

#[test]
fn plan_sweeps_sizes_jobs_and_shards() {
    let place = Place::new();
    place.sh("cp -R fixtures/stored/v1/run run").exits(0);
    let csv = place
        .run("plan run --cases 1M,10M --jobs 1,2 --shards 1,4 --cores 2 --format csv")
        .exits(0)
        .out;
    assert_eq!(csv.lines().count(), 1 + 2 * 2 * 2 * 3);
    let seconds = |row: &str| {
        csv.lines()
            .find_map(|line| {
                line.strip_prefix(row)?
                    .split(',')
                    .next()?
                    .parse::<f64>()
                    .ok()
            })
            .unwrap()
    };
    assert_eq!(seconds("10000000,1,1,queue,"), 18102.475);
    assert_eq!(seconds("10000000,4,1,queue,"), 4525.697);
    let limit = seconds("10000000,4,1,queue,") * 1.05;
    place
        .run(&format!(
            "plan run --cases 10M --jobs 1 --cores 2 --fit {limit}"
        ))
        .exits(0)
        .says("need 4 shards");
    place
        .run("plan run --jobs 2 --timeline")
        .exits(0)
        .says("Idle: ");
}
