//! Saves a machine's volumes without the rest.

use caisson_agent_protocol::Request;
use caisson_blobs::{PinGuard, Stored, Urgency};
use caisson_catalog::records::{Attachment, Chains};
use caisson_layer::Kind;
use caisson_model::Result;
use caisson_vmm_protocol::Order;
use futures_util::future::join_all;

use super::save::{VolumeLayers, check_sent, receive};
use super::start::Vm;
use crate::resources::Resources;

impl Vm {
    /// Whether changes can be laid over `volumes`, which are its own as last saved.
    pub async fn plan_volumes(
        &self,
        resources: &Resources,
        volumes: &[Attachment],
    ) -> Result<VolumeLayers> {
        let (in_use, head) = (self.volumes_in_use.lock().clone(), Attachment::all_layers(volumes));
        let is_damaged = in_use.needs_whole(&resources.layers, &head, [false; 2], true).await?;
        Ok(if is_damaged { VolumeLayers::Whole } else { VolumeLayers::Changes })
    }

    /// Stops the guest's commands until it is set up again, and says whether it flushed. With
    /// `freeze` nothing is written afterwards, and a later mount has no journal to replay.
    pub async fn quiesce(&self, freeze: bool) -> Result<bool> {
        self.resume().await?;
        let flush = async {
            self.freeze(freeze).await?;
            self.call(&Request::Flush).await
        };
        match flush.await {
            // Its writes only wait for room on the host.
            Err(error) if self.is_starved() => Err(error),
            answer => Ok(answer.is_ok()),
        }
    }

    /// Pauses it, and stores a layer for each volume.
    pub async fn save_volumes(
        &self,
        resources: &Resources,
        how: VolumeLayers,
        urgency: Urgency,
    ) -> Result<(Vec<Stored>, PinGuard)> {
        let (layers, count, mut sockets) = (&resources.layers, self.volumes.len(), Vec::new());
        let pin = PinGuard::for_saving(layers, &Chains::default(), count, urgency).await?;
        let volumes = self.volumes.iter();
        let volumes =
            volumes.map(|it| receive(&pin, Kind::Disk, it.size_mib, &mut sockets, async {}));
        let volumes = join_all(volumes.collect::<Result<Vec<_>>>()?);
        let order = Order::SnapshotVolumes { whole: how == VolumeLayers::Whole };
        let (outcome, sending) = (self.send(order, sockets), self.saving());
        let volumes = volumes.await;
        drop(sending);
        check_sent(self.in_time(outcome).await, volumes.iter())?;
        Ok((volumes.into_iter().collect::<Result<_>>()?, pin))
    }
}
