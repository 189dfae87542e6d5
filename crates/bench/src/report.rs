//! Results: their saved form, and their tables.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cases::{Case, LATENCY_BYTES};

/// Of the saved form. Every later Weft must read each version that has been released.
const VERSION: u64 = 1;
/// A link is slow if it takes this many times as long as the median link.
const SLOW: f64 = 1.5;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// The time of one operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub bytes: usize,
    pub median_us: f64,
    pub p99_us: f64,
    /// The two ranks, in the case that tries all pairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// One case, on one BTL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub case: Case,
    pub name: String,
    pub ranks: u32,
    pub points: Vec<Point>,
}

/// A figure that follows from a time.
pub struct Rate {
    pub unit: &'static str,
    pub of: fn(&Point) -> f64,
}

impl Case {
    /// The figure that the case is read for, if that is not its time.
    pub fn rate(self) -> Option<Rate> {
        match self {
            Self::Bandwidth | Self::Bibandwidth | Self::Pairs => {
                Some(Rate { unit: "MB/s", of: |p| p.bytes as f64 / p.median_us })
            }
            Self::Rate => Some(Rate { unit: "million/s", of: |point| 1.0 / point.median_us }),
            _ => None,
        }
    }
}

/// The points of links that are much slower than most: the index of each, and how many times slower it is.
pub fn slow_links(points: &[Point]) -> Vec<(usize, f64)> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    points.iter().for_each(|point| times.entry(point.bytes).or_default().push(point.median_us));
    times.values_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |bytes| times[&bytes][(times[&bytes].len() - 1) / 2];
    let links = points.iter().enumerate().filter(|(_, point)| point.link.is_some());
    let ratios = links.map(|(index, point)| (index, point.median_us / median(point.bytes)));
    ratios.filter(|&(_, ratio)| ratio >= SLOW).collect()
}

impl Series {
    fn table(&self) -> String {
        let (Self { case, name, ranks, points }, rate) = (self, self.case.rate());
        let row = |cells: [String; 5]| {
            let [bytes, median, p99, rate, link] = cells;
            format!("{bytes:>10}{median:>12}{p99:>12}{rate:>12}  {link}").trim_end().to_owned() + "\n"
        };
        let title = if *case == Case::G { "g (shmem_long_g)".into() } else { case.name() };
        let mut text = format!("{title}, {name}, {ranks} ranks\n");
        text +=
            &row(["bytes", "median us", "p99 us", rate.as_ref().map_or("", |rate| rate.unit), ""]
                .map(Into::into));
        for point in points {
            let [median, p99] = [point.median_us, point.p99_us]
                .map(|time| format!("{time:.0$}", if time < 0.01 { 4 } else { 3 }));
            let rate = rate.as_ref().filter(|_| point.link.is_none() || point.bytes > LATENCY_BYTES);
            let rate = rate.map(|rate| format!("{:.1}", (rate.of)(point))).unwrap_or_default();
            text +=
                &row([point.bytes.to_string(), median, p99, rate, point.link.clone().unwrap_or_default()]);
        }
        let slow = |(index, ratio): (usize, f64)| {
            let (link, bytes) = (points[index].link.as_deref().unwrap_or_default(), points[index].bytes);
            format!("Slow: {link} takes {ratio:.1} times the median link at {bytes} bytes\n")
        };
        let slow: String = slow_links(points).into_iter().map(slow).collect();
        text + if *case == Case::Pairs && slow.is_empty() { "No link is slow.\n" } else { &slow }
    }

    fn csv(&self) -> String {
        let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
        let row = |Point { bytes, median_us, p99_us, link }: &Point| {
            let (name, link) = (quoted(&self.name), link.as_deref().map(quoted).unwrap_or_default());
            format!("{},{name},{},{bytes},{median_us},{p99_us},{link}\n", self.case.name(), self.ranks)
        };
        self.points.iter().map(row).collect()
    }
}

/// A run, as it is saved.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u64,
    pub series: Vec<Series>,
}

impl Saved {
    pub fn new(series: Vec<Series>) -> Self {
        Self { version: VERSION, series }
    }

    /// The series of a file, named after it.
    pub fn read(file: &Path) -> Result<Vec<Series>> {
        let parse = || Self::parse(&std::fs::read_to_string(file)?);
        let mut saved = parse().map_err(|why| format!("cannot load {}: {why}", file.display()))?;
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        saved.series.iter_mut().for_each(|series| series.name = format!("{stem}: {}", series.name));
        Ok(saved.series)
    }

    fn parse(text: &str) -> Result<Self> {
        let foreign = |why| format!("it is not a run that weft bench --save wrote: {why}");
        let value: serde_json::Value = serde_json::from_str(text).map_err(foreign)?;
        match value["version"].as_u64() {
            Some(version) if version > VERSION => {
                Err(format!("it has version {version}; use a newer Weft").into())
            }
            _ => Ok(serde_json::from_value(value).map_err(foreign)?),
        }
    }

    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => self.series.iter().map(Series::table).collect::<Vec<_>>().join("\n"),
            Format::Csv => ["case,name,ranks,bytes,median_us,p99_us,link\n".into()]
                .into_iter()
                .chain(self.series.iter().map(Series::csv))
                .collect(),
            Format::Json => {
                serde_json::to_string_pretty(self).expect("it has only strings and numbers") + "\n"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version": 1, "series": [{"case": "pairs", "name": "verbs", "ranks": 3, "points": [
        {"bytes": 8, "median_us": 1.0, "p99_us": 1.5, "link": "a - b"},
        {"bytes": 8, "median_us": 4.4, "p99_us": 5.0, "link": "a - c"},
        {"bytes": 8, "median_us": 1.1, "p99_us": 1.5, "link": "b - c"}]}]}"#;

    #[test]
    fn version_1_opens_whole_and_its_slow_link_is_named() {
        let saved = Saved::parse(VERSION_1).unwrap();
        assert_eq!(Saved::parse(&saved.render(Format::Json)).unwrap().series, saved.series);
        assert!(
            saved
                .render(Format::Table)
                .ends_with("b - c\nSlow: a - c takes 4.0 times the median link at 8 bytes\n")
        );
        assert_eq!(saved.render(Format::Csv).lines().nth(2), Some(r#"pairs,"verbs",3,8,4.4,5,"a - c""#));
    }

    #[test]
    fn a_later_version_and_other_files_are_refused() {
        let refusal = |text: &str| Saved::parse(text).err().unwrap().to_string();
        assert!(refusal(r#"{"version": 2}"#).contains("newer Weft"));
        assert!(refusal("{}").contains("--save") && refusal("bytes,us").contains("--save"));
    }
}
