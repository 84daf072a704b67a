//! Lists and answers the requests that wait for an approval. Each is in the memory of its sandbox's
//! host, so in a fleet every host is asked.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use caisson_host::Host;
use caisson_host::sandbox::Waiting;
use caisson_model::{
    Approval, ApprovalAnswer, ApprovalFilter, ApprovalId, Code, Error, Page, Result,
};
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::approver::Approver;
use crate::caisson::Caisson;
use crate::peers::Call;

/// One host's part of a page ends once it has this much JSON.
const MAX_PART_BYTES: usize = 512 << 10;
/// How long another host has to list its part, and to take an answer.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a follower asks the other hosts.
const POLL: Duration = Duration::from_secs(1);

/// What a follower is told.
pub enum ApprovalChange {
    Waiting(Box<Approval>),
    /// It was answered, was given up, or ran out of time.
    Ended(ApprovalId),
}

/// What one host has for a page, each with its place.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Part {
    rows: Vec<(u64, Approval)>,
    is_cut: bool,
}

impl Caisson {
    /// A page of those that the caller sees. A host that does not answer is left out.
    pub async fn approvals(&self, filter: &ApprovalFilter) -> Result<Page<Approval>> {
        let (_, limit) = filter.window()?;
        let approver = self.caller.approver();
        let call = || Call::Approvals { approver: approver.clone(), filter: filter.clone() };
        let others = join_all(self.call_others::<Part>(call, LIST_TIMEOUT).await).await;
        let own = list_here(self.host(), &approver, filter)?;
        let parts: Vec<_> = others.into_iter().flat_map(|(_, part)| part).chain([own]).collect();
        // Past the end of a part that was cut, the page would have gaps.
        let end =
            parts.iter().filter(|it| it.is_cut).filter_map(|it| Some(it.rows.last()?.0)).min();
        let mut rows: Vec<_> = parts.into_iter().flat_map(|part| part.rows).collect();
        rows.retain(|(place, _)| end.is_none_or(|end| *place <= end));
        rows.sort_by_key(|(place, _)| *place);
        let page = Page::cut(rows, limit);
        Ok(Page { next: page.next.or(end.map(|end| end.to_string())), items: page.items })
    }

    /// Those that wait now, and then each change, until the host closes.
    pub fn follow_approvals(
        &self,
        sandbox_id: Option<String>,
    ) -> BoxStream<'static, Result<ApprovalChange>> {
        let filter = ApprovalFilter { sandbox_id, ..ApprovalFilter::default() };
        let (told, seen) = Default::default();
        let follower = Follower { caisson: self.clone(), filter, told, seen };
        let batches = stream::try_unfold(follower, async |mut follower| {
            let changes = follower.next().await?;
            Ok::<_, Error>(Some((stream::iter(changes).map(Ok), follower)))
        });
        let closing = self.host().resources.closing.clone().cancelled_owned();
        batches.try_flatten().take_until(closing).boxed()
    }

    /// Lets a request that waits go on, or denies it.
    pub async fn answer_approval(&self, id: &str, answer: ApprovalAnswer) -> Result<()> {
        let (id, approver) = (id.to_owned(), self.caller.approver());
        let mut failure = match answer_here(self.host(), approver.clone(), &id, answer).await {
            Err(error) if error.code() == Code::NotFound => error,
            done => return done,
        };
        let call = || Call::Answer { approver: approver.clone(), id: id.clone(), answer };
        let calls = self.call_others::<()>(call, ANSWER_TIMEOUT).await;
        let mut outcomes: FuturesUnordered<_> = calls.into_iter().collect();
        while let Some((_, outcome)) = outcomes.next().await {
            match outcome {
                // A host of the release before has no approvals.
                Err(error) if matches!(error.code(), Code::NotFound | Code::Unsupported) => {}
                Err(error) if error.code() == Code::Unavailable => failure = error,
                done => return done,
            }
        }
        Err(failure)
    }
}

/// Reads the list again and again, a page at a time.
struct Follower {
    caisson: Caisson,
    filter: ApprovalFilter,
    told: HashSet<ApprovalId>,
    /// Those on the pages so far.
    seen: HashSet<ApprovalId>,
}

impl Follower {
    async fn next(&mut self) -> Result<Vec<ApprovalChange>> {
        let host = self.caisson.host().clone();
        loop {
            let changed = host.sandboxes.approvals.changed.notified();
            let Page { items, next } = self.caisson.approvals(&self.filter).await?;
            self.seen.extend(items.iter().map(|it| it.id.clone()));
            let new = items.into_iter().filter(|it| self.told.insert(it.id.clone()));
            let mut changes: Vec<_> = new.map(Box::new).map(ApprovalChange::Waiting).collect();
            self.filter.after = next.and_then(|next| next.parse().ok());
            if self.filter.after.is_some() {
                return Ok(changes);
            }
            let seen = std::mem::take(&mut self.seen);
            changes
                .extend(self.told.extract_if(|id| !seen.contains(id)).map(ApprovalChange::Ended));
            if !changes.is_empty() {
                return Ok(changes);
            }
            // Only the time brings news of other hosts, and of pages before the last.
            tokio::select! {
                () = changed => {}
                () = sleep(POLL) => {}
            }
        }
    }
}

pub(crate) fn list_here(host: &Host, approver: &Approver, filter: &ApprovalFilter) -> Result<Part> {
    let (after, limit) = filter.window()?;
    let is_wanted = |it: &Arc<Waiting>| {
        it.place > after
            && approver.sees(it.owner())
            && filter.sandbox_id.as_ref().is_none_or(|id| **id == *it.approval.sandbox_id)
    };
    let (mut part, mut bytes) = (Part::default(), 0);
    for waiting in host.sandboxes.approvals.waiting().into_iter().filter(is_wanted) {
        if part.rows.len() == limit || bytes > MAX_PART_BYTES {
            return Ok(Part { is_cut: true, ..part });
        }
        bytes += serde_json::to_vec(&waiting.approval)?.len();
        part.rows.push((waiting.place, waiting.approval.clone()));
    }
    Ok(part)
}

pub(crate) async fn answer_here(
    host: &Arc<Host>,
    approver: Approver,
    id: &str,
    answer: ApprovalAnswer,
) -> Result<()> {
    let mut all = host.sandboxes.approvals.waiting().into_iter();
    let waiting = all.find(|it| *it.approval.id == *id && approver.sees(it.owner()));
    let (waiting, host) = (waiting.ok_or_else(|| Error::not_found("approval", id))?, host.clone());
    approver.check(waiting.owner())?;
    caisson_host::detached(async move {
        host.sandboxes.approvals.answer(&waiting, answer, &approver.owner).await
    })
    .await
}
