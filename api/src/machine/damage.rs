//! Decides what can be saved of a machine when a layer under it is damaged.
//!
//! Changes are laid over the files that the last save names. If one of those is damaged or gone, the
//! VMM can still send everything, provided that the files which it reads hold their pages. It has
//! them open, so only a write to the very file harms it.

use std::fs::File;
use std::sync::Arc;

use super::{Machine, Saving};
use crate::engine::Engine;
use crate::engine::layers::OpenLayer;
use crate::error::{Code, Result};
use crate::store::records::Stack;

/// The files that a VMM goes on reading.
#[derive(Debug, Clone, Default)]
pub(super) struct InUse {
    disk: Vec<Arc<OpenLayer>>,
    memory: Vec<Arc<OpenLayer>>,
}

impl InUse {
    /// All of `files`, which are those of `stack`.
    pub fn new(engine: &Engine, stack: &Stack, files: &[File]) -> Result<Self> {
        let keep = |(id, file): (&String, &File)| engine.layers.keep_open(id, file);
        let mut disk: Vec<_> = stack.layers().zip(files).map(keep).collect::<Result<_>>()?;
        Ok(Self { memory: disk.split_off(stack.disk.len()), disk })
    }

    /// Those of a VMM that an earlier daemon started. A file that has lost its name is out of reach,
    /// of this daemon and of any writer.
    pub fn adopt(engine: &Engine, stack: &Stack) -> Self {
        let keep = |id: &String| engine.layers.keep_open(id, &engine.layers.file(id).ok()?).ok();
        let chain = |ids: &[String]| ids.iter().filter_map(keep).collect();
        Self { disk: chain(&stack.disk), memory: chain(&stack.memory) }
    }

    /// Lets go of those that the VMM says it has finished with.
    pub fn narrow(&mut self, in_use: &[bool]) {
        let mut in_use = in_use.iter().copied();
        self.disk.retain(|_| in_use.next().unwrap_or(true));
        self.memory.retain(|_| in_use.next().unwrap_or(true));
    }
}

impl Machine {
    /// `saving`, made `whole` if `head` is damaged. Fails if the VMM has lost pages that it would
    /// need. With `reread`, a whole save trusts no earlier reading of them.
    pub async fn plan(
        &self,
        engine: &Engine,
        head: &Stack,
        mut saving: Saving,
        reread: bool,
    ) -> Result<Saving> {
        let (layers, InUse { disk, memory }) = (&engine.layers, self.in_use.lock().clone());
        let (head, memory) =
            if saving.memory { (head.clone(), memory) } else { (head.disk_only(), Vec::new()) };
        if !saving.whole {
            match layers.open(&head).await {
                Err(error) if error.code() == Code::Corrupt => {
                    tracing::warn!(%error, "a sandbox's last saved state is damaged");
                    saving.whole = true;
                }
                other => drop(other?),
            }
        }
        for open in disk.iter().chain(&memory) {
            if let Err(error) = layers.check_pages(open, reread && saving.whole).await {
                // Changes can be laid over an intact copy that was put in the file's place.
                if saving.whole || layers.open_one(&open.id).await.is_err() {
                    return Err(error.during("a part of the sandbox's state is lost"));
                }
            }
        }
        Ok(saving)
    }

    /// Whether the files that are mapped as its memory hold their pages.
    pub async fn has_intact_memory(&self, engine: &Engine) -> bool {
        let memory = self.in_use.lock().memory.clone();
        for open in &memory {
            if engine.layers.check_pages(open, false).await.is_err() {
                return false;
            }
        }
        true
    }
}
