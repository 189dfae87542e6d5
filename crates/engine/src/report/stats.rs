//! `mpiexec --stats`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use weft_pml::Traffic;
use weft_transport::Peer;

use crate::Engine;

/// The calls with the longest waits that are named for each rank.
const CALLS_SHOWN: usize = 3;

pub(crate) struct Stats {
    began: Instant,
    processor_before: Duration,
    /// By call, summed over threads.
    waited: RefCell<BTreeMap<&'static str, Duration>>,
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Stats {
    pub fn begin() -> Self {
        Self { began: Instant::now(), processor_before: processor_time(), waited: RefCell::default() }
    }

    pub fn add_wait(&self, call: &'static str, since: Instant) {
        *self.waited.borrow_mut().entry(call).or_default() += since.elapsed();
    }

    fn time_row(&self, rank: u32) -> String {
        let mut calls: Vec<_> = self.waited.borrow().iter().map(|(&call, &time)| (time, call)).collect();
        calls.sort_unstable_by(|a, b| b.cmp(a));
        let waiting = calls.iter().map(|call| call.0).sum();
        let times = [self.began.elapsed(), processor_time() - self.processor_before, waiting];
        let [elapsed, processor, waiting] = times.map(|time| time.as_secs_f64());
        let longest =
            calls.iter().take(CALLS_SHOWN).map(|(time, call)| format!("{call} {:.3}", time.as_secs_f64()));
        let longest = longest.collect::<Vec<_>>().join(", ");
        format!("  {rank:<6}{elapsed:>9.3}{processor:>9.3}{waiting:>9.3}  {longest}\n")
    }
}

impl Engine {
    /// Has rank 0 print every rank's figures. All ranks take part, when their messages are over.
    pub(crate) fn print_stats(&self, stats: &Stats) -> weft_pmi::Result<()> {
        let job = self.job();
        job.publish("stats.time", stats.time_row(job.rank()).as_bytes())?;
        job.publish("stats.bytes", self.traffic_rows().as_bytes())?;
        job.fence()?;
        if job.rank() == 0 {
            let mut text = Vec::new();
            for (key, headings) in [
                (
                    "stats.time",
                    "weft: seconds in the job\n  rank    elapsed      CPU  waiting  longest waits\n",
                ),
                (
                    "stats.bytes",
                    "weft: bytes sent in messages\n  rank  BTL             eager     rendezvous    single copy\n",
                ),
            ] {
                text.extend(headings.bytes());
                (0..job.size()).try_for_each(|rank| job.lookup(rank, key).map(|rows| text.extend(rows)))?;
            }
            let _ = std::io::stderr().write_all(&text);
        }
        Ok(())
    }

    fn traffic_rows(&self) -> String {
        let (core, me) = (&mut *self.core(), self.job().rank());
        let mut totals = BTreeMap::<_, Traffic>::new();
        for peer in (0..self.job().size()).map(Peer) {
            let sent = core.pml.traffic(peer);
            if sent != Traffic::default() {
                let total = totals.entry(core.link.btl.name_for(peer)).or_default();
                total.eager += sent.eager;
                total.streamed += sent.streamed;
                total.direct += sent.direct;
            }
        }
        let row = |(btl, Traffic { eager, streamed, direct })| {
            format!("  {me:<6}{btl:6}{eager:>15}{streamed:>15}{direct:>15}\n")
        };
        totals.into_iter().map(row).collect()
    }
}
