//! `weft bench`: benchmarks on the Rust interface, their reports and their plots. Internal to Weft.
//!
//! The command starts one job for each case, whose ranks are the command again.

mod cases;
mod measure;
mod plot;
mod report;

use std::io::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use weft_launch::{Plan, Program};

use cases::Case;
use report::{Format, Saved, Series};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The arguments of `weft bench`.
#[derive(clap::Args)]
#[command(
    after_help = "Every case checks the data that it moved. A sample is one operation, or the mean of a few \
                        where one is too short to time.\n\n\
                        Examples:\n  \
                        weft bench\n  \
                        weft bench all --btl shm,ofi --plot curves.svg\n  \
                        weft bench latency --host a,b --save today.json\n  \
                        weft bench --load last-week.json --load today.json --plot both.svg\n  \
                        weft bench pairs --host a,b,c,d"
)]
pub struct Bench {
    /// What to measure [default: latency bandwidth g, or nothing with --load]
    cases: Vec<Case>,
    /// The number of ranks. Cases between two ranks use the first and the last [default: 2, or one a host]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(2..))]
    ranks: Option<u32>,
    /// Run on these hosts: a,b
    #[arg(long, short = 'H', alias = "hosts", value_name = "LIST")]
    host: Option<String>,
    /// Measure each of these BTLs [default: the one that Weft chooses]
    #[arg(long, value_delimiter = ',', value_parser = ["shm", "verbs", "ofi"])]
    btl: Vec<String>,
    /// The largest message, in bytes
    #[arg(long, default_value_t = 4 << 20, value_parser = clap::value_parser!(u64).range(8..=1 << 30))]
    max_size: u64,
    /// How long to measure each size, in milliseconds
    #[arg(long, default_value_t = 20, value_name = "MS")]
    duration: u32,
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also save the results, as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Add the results of a saved run, named after its file
    #[arg(long, value_name = "FILE")]
    load: Vec<PathBuf>,
    /// Draw the curves
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Be a rank of this case.
    #[arg(long, hide = true)]
    rank_of: Option<Case>,
}

impl Bench {
    /// Does what the arguments ask.
    pub fn run(self) -> Result {
        if let Some(case) = self.rank_of {
            return self.be_rank(case);
        }
        let mut all = Vec::new();
        for file in &self.load {
            all.extend(Saved::read(file)?);
        }
        // What was measured before a failure is still reported.
        let measured = self.measure(&mut all);
        let saved = Saved::new(all);
        let written = [
            self.save.as_ref().map(|file| (file, Ok(saved.render(Format::Json)))),
            self.plot.as_ref().map(|file| (file, plot::draw(&saved.series))),
        ]
        .map(|output| {
            let Some((file, text)) = output else { return Ok(()) };
            std::fs::write(file, text?)
                .map_err(|why| format!("cannot write {}: {why}", file.display()).into())
        });
        std::io::stdout().write_all(saved.render(self.format).as_bytes())?;
        written.into_iter().fold(measured, Result::and)
    }

    fn be_rank(&self, case: Case) -> Result {
        let world = weft::init()?;
        let timer = measure::Timer::new(self.duration);
        // Returning would wait for ranks that are still in the case.
        let points = case
            .run(&world, timer, self.max_size as usize)
            .unwrap_or_else(|why| world.abort(1, &why.to_string()));
        if world.rank() == 0 {
            println!("{}", serde_json::to_string(&points)?);
        }
        Ok(())
    }

    fn measure(&self, all: &mut Vec<Series>) -> Result {
        let cases = match &self.cases[..] {
            [] if self.load.is_empty() => &[Case::Latency, Case::Bandwidth, Case::G],
            cases if cases.contains(&Case::All) => Case::each(),
            cases => cases,
        };
        let btls = if self.btl.is_empty() {
            &[std::env::var("WEFT_BTL").unwrap_or_default()]
        } else {
            &self.btl[..]
        };
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
        let bar = ProgressBar::new((cases.len() * btls.len()) as u64).with_style(style);
        for &case in cases {
            for btl in btls {
                bar.set_message(format!("{} {btl}", case.name()));
                all.push(self.job(case, btl).inspect_err(|_| bar.finish_and_clear())?);
                bar.inc(1);
            }
        }
        bar.finish_and_clear();
        Ok(())
    }

    fn job(&self, case: Case, btl: &str) -> Result<Series> {
        let hosts = self.host.as_deref().map(weft_launch::parse_host_list).transpose()?.unwrap_or_default();
        let ranks = self.ranks.unwrap_or(hosts.len().max(2) as u32);
        let (size, duration) = (self.max_size.to_string(), self.duration.to_string());
        let arguments = ["bench", "--rank-of", &case.name(), "--max-size", &size, "--duration", &duration];
        let program =
            Program::new(std::env::current_exe()?).args(arguments).env("WEFT_BTL", btl).ranks(ranks);
        let output = weft_launch::output(&Plan { hosts, round_robin: true, ..Plan::new(program) })?;
        std::io::stderr().write_all(&output.stderr)?;
        if !output.status.success() {
            return Err(format!("the case {} failed", case.name()).into());
        }
        // A login script or a library may have printed before it.
        let last_line =
            output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let name = if btl.is_empty() { "default" } else { btl }.to_owned();
        Ok(Series { case, name, ranks, points: serde_json::from_slice(last_line)? })
    }
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}
