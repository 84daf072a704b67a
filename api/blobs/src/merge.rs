//! Keeps a chain of layers short, and gives back the space of pages that newer layers cover.

use caisson_layer::{Chain, Kind, Layer, PAGE_SIZE, Source};
use caisson_model::{LayerId, Result};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use crate::pin::PinGuard;
use crate::verify::layer_error;

/// A chain longer than this is merged down to `MERGED_DEPTH` layers or fewer.
const MAX_DEPTH: usize = 12;
const MERGED_DEPTH: usize = 6;
/// Less waste than this in one layer is not worth a copy of those above it.
const MIN_WASTE: u64 = 1 << 20;

/// A layer's file, and how much of it no newer layer covers.
#[derive(Clone, Copy)]
struct Weight {
    stored: u64,
    live: u64,
}

impl PinGuard {
    /// Merges the top of `chain` if it is too deep. The bottom layer, which others share, stays.
    pub async fn shorten(
        &self,
        kind: Kind,
        size_mib: u32,
        chain: &[LayerId],
    ) -> Result<Vec<LayerId>> {
        let (pin, mut chain) = (self.clone(), chain.to_vec());
        if chain.len() <= MAX_DEPTH {
            return Ok(chain);
        }
        if self.layers().remote.is_some() {
            try_join_all(chain.iter().map(|id| self.layers().open_one(id))).await?;
        }
        spawn_blocking(move || {
            let layers = pin.layers();
            let open = |id| Layer::open(layers.file(id)?).map_err(layer_error);
            let above = weigh(chain[1..].iter().map(open).collect::<Result<_>>()?)?;
            let top = chain.split_off(1 + first_to_merge(&above));
            let verify = |id| layers.verifier.verify(id, layers.file(id)?);
            let top: Vec<_> = top.iter().map(verify).collect::<Result<_>>()?;
            let merged = pin.store(kind, size_mib, |out| {
                caisson_layer_tools::merge(&top, out).map_err(layer_error)
            });
            chain.push(merged?.id);
            Ok(chain)
        })
        .await?
    }
}

fn weigh(layers: Vec<Layer>) -> Result<Vec<Weight>> {
    let mut weights: Vec<_> =
        layers.iter().map(|layer| Weight { stored: layer.file_size(), live: 0 }).collect();
    for extent in Chain::new(layers).map_err(layer_error)?.extents() {
        if let Source::Layer { index, .. } = extent.source {
            weights[index].live += extent.pages * PAGE_SIZE;
        }
    }
    Ok(weights)
}

/// Leaves a layer alone while it outweighs all above it, so that a page is copied only a
/// logarithmic number of times however long a sandbox lives, unless it is mostly waste.
fn first_to_merge(layers: &[Weight]) -> usize {
    let above = |at: usize| layers[at + 1..].iter().map(|layer| layer.live).sum::<u64>();
    let stays = |at: &usize| layers[*at].live > 2 * above(*at);
    let by_weight = (0..MERGED_DEPTH - 2).rev().find(stays).map_or(0, |at| at + 1);
    let is_waste = |layer: &Weight| layer.stored > 2 * layer.live + MIN_WASTE;
    layers[..by_weight].iter().position(is_waste).unwrap_or(by_weight)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(heavy: &[(u64, u64)]) -> usize {
        let mib = heavy.iter().copied().chain([(1, 1); 12]).take(12);
        let weight = |(stored, live): (u64, u64)| Weight { stored: stored << 20, live: live << 20 };
        first_to_merge(&mib.map(weight).collect::<Vec<_>>())
    }

    #[test]
    fn a_merge_spares_heavy_layers_unless_most_of_one_is_covered() {
        assert_eq!(first(&[]), 0);
        assert_eq!(first(&[(900, 900), (100, 100)]), 2);
        assert_eq!(first(&[(900, 900), (900, 100)]), 1);
        assert_eq!(first(&[(48, 0), (100, 100)]), 0);
    }
}
