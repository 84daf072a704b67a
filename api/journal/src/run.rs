//! A command that has not ended.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use caisson_model::text::clip;
use caisson_model::{CommandId, Event, EventKind, Time};
use caisson_telemetry::Span;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::commands::CommandRecord;
use crate::spool::Spool;

/// How much of a command line the trace repeats.
const MAX_TRACED_LINE: usize = 1024;

pub struct Run {
    pub id: CommandId,
    pub tag: u64,
    pub tool_call_id: Option<String>,
    pub started_at: Time,
    pub span: Option<Span>,
    /// Fires once its end is known to callers.
    pub ended: CancellationToken,
    /// Fires once it has been sent `KILL`.
    pub killed: CancellationToken,
    /// Its output waits for a reader or for the host's disk, so its end cannot be heard yet.
    pub held_back: AtomicBool,
    /// The offset of the next byte of input.
    pub input: tokio::sync::Mutex<u64>,
    pub(crate) record: Mutex<CommandRecord>,
    /// Its stdout and stderr. Whoever holds them can read them even after their files are removed.
    pub(crate) spools: [Arc<Spool>; 2],
    /// Rings when output is stored.
    pub(crate) grown: watch::Sender<()>,
    /// How far each reader has come in stdout and stderr. Output ahead of one is not overwritten.
    pub(crate) readers: Mutex<Vec<watch::Receiver<[u64; 2]>>>,
    /// How much of stdout and stderr this process knows to be in the bucket.
    pub(crate) uploaded: Mutex<[u64; 2]>,
    /// Held by whoever is storing its end.
    pub(crate) ending: tokio::sync::Mutex<()>,
}

impl Run {
    pub(crate) fn new(record: CommandRecord, spools: [Arc<Spool>; 2], input: u64) -> Arc<Self> {
        Arc::new(Self {
            id: record.info.id.clone(),
            tag: record.tag,
            tool_call_id: record.info.tool_call_id.clone(),
            started_at: record.info.started_at,
            span: record.span,
            ended: CancellationToken::new(),
            killed: CancellationToken::new(),
            held_back: AtomicBool::new(false),
            input: input.into(),
            record: Mutex::new(record),
            spools,
            grown: watch::Sender::new(()),
            readers: Mutex::default(),
            uploaded: Mutex::default(),
            ending: tokio::sync::Mutex::default(),
        })
    }

    pub fn record(&self) -> CommandRecord {
        self.record.lock().clone()
    }

    /// Counts traffic of its own, which is stored with its end.
    pub fn add_traffic(&self, bytes_in: u64, bytes_out: u64) {
        let info = &mut self.record.lock().info;
        info.bytes_in = info.bytes_in.saturating_add(bytes_in);
        info.bytes_out = info.bytes_out.saturating_add(bytes_out);
    }

    /// How much of stdout and stderr is stored.
    pub fn lengths(&self) -> [u64; 2] {
        self.spools.each_ref().map(|spool| spool.extent().length)
    }

    /// Keeps the output from these offsets on from being overwritten, while the sender lives.
    pub(crate) fn add_reader(&self, reached: &watch::Sender<[u64; 2]>) {
        let mut readers = self.readers.lock();
        readers.retain(|reader| reader.has_changed().is_ok());
        readers.push(reached.subscribe());
    }

    /// An event that names this command.
    pub fn event(&self, kind: EventKind, reason: &str, detail: Option<String>) -> Event {
        Event {
            command_id: Some(self.id.clone()),
            tool_call_id: self.tool_call_id.clone(),
            ..Event::note(kind, reason, detail.map(|detail| clip(detail, MAX_TRACED_LINE)))
        }
    }
}
