//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// A metric's name and help text. A name that ends in `_total` is a counter's, any other a gauge's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric(pub &'static str, pub &'static str);

pub struct Exposition {
    /// On every series.
    common: String,
    /// The format wants a metric's series together.
    series: BTreeMap<Metric, String>,
}

impl Exposition {
    pub fn new(common: Labels) -> Self {
        Self { common: joined(common), series: BTreeMap::new() }
    }

    pub fn add(&mut self, metric: Metric, labels: Labels, value: impl Display) {
        let comma = if labels.is_empty() { "" } else { "," };
        let series = self.series.entry(metric).or_default();
        _ = writeln!(series, "{}{{{}{comma}{}}} {value}", metric.0, self.common, joined(labels));
    }

    pub fn add_flag(&mut self, metric: Metric, labels: Labels, value: bool) {
        self.add(metric, labels, u8::from(value));
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        for (Metric(name, help), series) in self.series {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{series}");
        }
        text
    }
}

fn joined(labels: Labels) -> String {
    let label = |(name, value): &(&str, &str)| {
        let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        format!("{name}=\"{value}\"")
    };
    Vec::from_iter(labels.iter().map(label)).join(",")
}

#[test]
fn series_are_grouped_and_labels_escaped() {
    let (counter, gauge) = (Metric("a_total", "Counts."), Metric("b", "Varies."));
    let mut exposition = Exposition::new(&[("node", "n")]);
    exposition.add(counter, &[("x", "\\\"} 1\nb 2")], 1);
    exposition.add(gauge, &[], 0.5);
    exposition.add(counter, &[("x", "y")], 2);
    let expected = r#"# HELP a_total Counts.
# TYPE a_total counter
a_total{node="n",x="\\\"} 1\nb 2"} 1
a_total{node="n",x="y"} 2
# HELP b Varies.
# TYPE b gauge
b{node="n"} 0.5
"#;
    assert_eq!(exposition.into_text(), expected);
}
