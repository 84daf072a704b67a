//! Moves frames between the link and the flows. It drops none: a full link stops it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use caisson_guest_link::{Link, MTU};
use smoltcp::time::Instant;
use tokio::time::Sleep;

use crate::frame::{self, ETHERNET_HEADER, Endpoints, Frame, Segment};
use crate::gateway::Core;
use crate::saved::Reset;
use crate::tcp::{Flow, Flows};
use crate::{admit, dns, limits};

/// Frames sent before the streams' tasks get their turn.
const SEND_BATCH: usize = 64;
/// How many frames, and how many ready sockets, one turn takes up. With few, a request is more
/// likely to move on while its buffers are still in the processor's cache.
///
/// A gateway's runtime should have this as its `max_io_events_per_tick`.
pub const EVENTS_PER_TURN: usize = 8;
/// Timers only repair losses inside the guest, so they may be this late.
const TIMER_SLACK: Duration = Duration::from_millis(100);

/// The connections, and the frames that the link has not yet taken.
#[derive(Default)]
pub(crate) struct FlowTable {
    flows: Rc<Flows>,
    table: HashMap<Endpoints, Rc<Flow>>,
    waiting: VecDeque<Vec<u8>>,
}

impl FlowTable {
    /// A switch whose first frames end the connections that a restored guest still believes in.
    pub fn resetting(resets: &[Reset]) -> Self {
        Self { waiting: resets.iter().map(Reset::frame).collect(), ..Self::default() }
    }

    /// The resets that would end every connection that the guest knows of.
    pub fn resets(&self) -> Vec<Reset> {
        // A guest that has not had a waiting frame expects that frame's number next.
        let waiting = self.waiting.iter().filter_map(|frame| frame::numbers(frame));
        let open = self.table.values().map(|flow| (flow.ends, flow.numbers().0, flow.numbers().1));
        waiting
            .chain(open)
            .map(|(ends, sequence, acked)| Reset::new(ends, sequence, acked))
            .collect()
    }

    fn forget(&mut self, flow: &Rc<Flow>) {
        if self.table.get(&flow.ends).is_some_and(|listed| Rc::ptr_eq(listed, flow)) {
            self.table.remove(&flow.ends);
        }
    }
}

pub(crate) struct Driver<L> {
    core: Rc<Core>,
    link: L,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    epoch: tokio::time::Instant,
    /// Runs only while some flow has a deadline, so an idle gateway never wakes.
    timer: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<L: Link> Driver<L> {
    pub fn new(core: Rc<Core>, link: L) -> Self {
        let frame = || vec![0; ETHERNET_HEADER + usize::from(MTU)];
        let epoch = tokio::time::Instant::now();
        Self { core, link, incoming: frame(), outgoing: frame(), epoch, timer: None }
    }

    /// Is ready only when the link has failed.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let core = self.core.clone();
        let flow_table = &mut *core.flow_table.borrow_mut();
        let elapsed = i64::try_from(self.epoch.elapsed().as_micros()).unwrap_or(i64::MAX);
        let now = Instant::from_micros(elapsed);

        if self.timer.as_mut().is_some_and(|(_, sleep)| sleep.as_mut().poll(cx).is_ready()) {
            self.timer = None;
            flow_table.table.values().for_each(Flow::mark_due);
        }
        // Sending comes first, so that the tasks have read what was received in the last turn,
        // and one acknowledgement carries the whole window.
        let more_to_send = self.send(flow_table, now, cx)?;
        let received = self.receive(flow_table, now, cx)?;
        self.link.flush();
        if more_to_send || received {
            cx.waker().wake_by_ref();
        } else if flow_table.waiting.is_empty() {
            flow_table.flows.wake_when_due(cx.waker());
        }
        Poll::Pending
    }

    /// Tells whether it stopped with more to send and room for it.
    fn send(
        &mut self,
        flow_table: &mut FlowTable,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> io::Result<bool> {
        while let Some(frame) = flow_table.waiting.front() {
            if self.link.poll_send(cx, frame)?.is_pending() {
                return Ok(false);
            }
            self.core.capture.frame(frame);
            flow_table.waiting.pop_front();
        }
        let mut sent = 0;
        while let Some(flow) = flow_table.flows.next_due() {
            while let Some(length) = flow.transmit(now, &mut self.outgoing) {
                let frame = self.outgoing.get(..length).unwrap_or_default();
                if self.link.poll_send(cx, frame)?.is_pending() {
                    flow_table.waiting.push_back(frame.to_vec());
                    flow.mark_due();
                    return Ok(false);
                }
                self.core.capture.frame(frame);
                sent += 1;
                if sent == SEND_BATCH {
                    flow.mark_due();
                    return Ok(true);
                }
            }
            if flow.is_over(now) {
                flow_table.forget(&flow);
            } else if let Some(deadline) = flow.deadline(now) {
                self.arm(deadline.max(now + TIMER_SLACK.into()), cx);
            }
        }
        Ok(false)
    }

    fn arm(&mut self, deadline: Instant, cx: &mut Context<'_>) {
        if self.timer.as_ref().is_none_or(|(armed, _)| deadline + TIMER_SLACK.into() < *armed) {
            let since_epoch = Duration::from_micros(deadline.total_micros().unsigned_abs());
            let mut sleep = Box::pin(tokio::time::sleep_until(self.epoch + since_epoch));
            if sleep.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            self.timer = Some((deadline, sleep));
        }
    }

    /// Tells whether any frame came.
    fn receive(
        &mut self,
        flow_table: &mut FlowTable,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> io::Result<bool> {
        let mut received = 0;
        while received < EVENTS_PER_TURN && flow_table.waiting.len() < limits::WAITING_FRAMES {
            let Poll::Ready(length) = self.link.poll_receive(cx, &mut self.incoming)? else {
                break;
            };
            received += 1;
            let bytes = self.incoming.get(..length).unwrap_or_default();
            let (core, tag) = (&self.core, frame::tag(bytes));
            core.capture.frame(bytes);
            let answer = match frame::classify(bytes) {
                Frame::Tcp(segment) => {
                    route(core, flow_table, &segment, tag, now, &mut self.outgoing)
                }
                Frame::Udp { ends, payload, .. } if ends.remote == dns::SERVER => {
                    dns::answer(core, tag, payload).map(|answer| frame::datagram(ends, &answer))
                }
                Frame::Udp { ends, packet, .. } => {
                    admit::refuse_packet(
                        core,
                        tag,
                        "udp",
                        Some(*ends.remote.ip()),
                        Some(ends.remote.port()),
                    );
                    Some(frame::port_unreachable(packet))
                }
                Frame::Other { protocol, to } => {
                    admit::refuse_packet(core, tag, protocol, to, None);
                    None
                }
                Frame::ArpRequest => Some(frame::arp_reply()),
                Frame::Ignored => None,
            };
            flow_table.waiting.extend(answer);
        }
        Ok(received > 0)
    }
}

/// Gives `segment` to its flow, making one if it may be opened. Returns an immediate answer.
fn route(
    core: &Rc<Core>,
    flow_table: &mut FlowTable,
    segment: &Segment<'_>,
    tag: u64,
    now: Instant,
    scratch: &mut [u8],
) -> Option<Vec<u8>> {
    let flow = match flow_table.table.get(&segment.ends) {
        Some(flow) if !segment.opens() => flow.clone(),
        Some(flow) if flow.was_opened_by(segment) => return None,
        _ if segment.opens() => {
            // The guest uses a port again only when it has forgotten the last connection.
            if let Some(forgotten) = flow_table.table.remove(&segment.ends) {
                forgotten.abort();
                // Its reset would reach the new connection.
                forgotten.transmit(now, scratch);
            }
            let Some(flow) = admit::connection(core, &flow_table.flows, segment, tag) else {
                return Some(segment.refusal());
            };
            flow_table.table.insert(segment.ends, flow.clone());
            flow
        }
        _ => return (!segment.tcp.rst()).then(|| segment.refusal()),
    };
    flow.mark_due();
    let length = flow.receive(segment, now, scratch)?;
    scratch.get(..length).map(<[u8]>::to_vec)
}
