//! `report.html` as Chromium lays it out.

use crate::common::Place;
use serde_json::Value;

/// The report forbids scripts, so a page around it takes the measurements.
const FRAME: &str = r#"<iframe src="run/report.html" width="WIDTH" height="900" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const visible = selector => all(selector).filter(element => element.getBoundingClientRect().width > 0).length;
  const top = id => page.getElementById(id).getBoundingClientRect().top;
  const script = all('summary').find(summary => summary.textContent.startsWith('repro.'));
  const wasHidden = !script.nextElementSibling.checkVisibility();
  script.click();
  document.title = JSON.stringify({
    tops: ['findings', 'throughput', 'coverage', 'timeline'].map(top),
    counts: ['article', 'rect.wrong', 'rect.tried', 'td.tried', 'td.never', 'rect.fwd'].map(visible),
    opens: wasHidden && script.nextElementSibling.checkVisibility(),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    foreign: all('script, img, link, [src], [href]:not([href^=\'#\'])').length,
    rows: visible('.overview tbody tr'),
    isText: page.body.innerText.includes('onerror=alert(1)'),
  })"></iframe>"#;

#[test]
fn the_page_shows_findings_first_and_fits_any_screen() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 150 --fault wrong-edge,channel-tail --out run")
        .exits(1);
    place
        .run("accept run --known known.json --reason '<img src=x onerror=alert(1)>'")
        .exits(0);
    place
        .run("run --resume --out run --known known.json")
        .exits(0);
    for width in ["380", "1200"] {
        place.write("frame.html", FRAME.replace("WIDTH", width));
        let dom = place.sh(
            r#"[ "$(id -u)" -ne 0 ] || root=--no-sandbox
            "${CONVFUZZ_CHROMIUM:-chromium}" $root --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
              --disable-background-networking --disable-component-update --user-data-dir=profile \
              --allow-file-access-from-files --dump-dom "file://$PWD/frame.html""#,
        );
        let dom = dom.exits(0).says("<title>").out;
        let seen: Value = serde_json::from_str(
            dom.split("<title>")
                .nth(1)
                .unwrap()
                .split("</title>")
                .next()
                .unwrap(),
        )
        .unwrap();
        let numbers = |key: &str| {
            seen[key]
                .as_array()
                .unwrap()
                .iter()
                .map(|value| value.as_f64().unwrap())
                .collect::<Vec<_>>()
        };
        assert!(
            numbers("tops").is_sorted() && numbers("counts").iter().all(|&count| count > 0.0),
            "{seen}"
        );
        assert!(
            seen["rows"] == 2
                && seen["opens"] == true
                && seen["overflows"] == false
                && seen["foreign"] == 0
                && seen["isText"] == true,
            "{seen}"
        );
    }
}
