//! One connection's smoltcp socket, and what all of them share.
//!
//! Each flow has an interface and a socket set of its own, so that no work grows with the number
//! of connections, and each can have the segment size that suits its buffers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::task::Waker;

use caisson_guest_link::MTU;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, TcpPacket};

use super::device::Device;
use crate::frame::{self, ETHERNET_HEADER, Endpoints, IP_HEADER, Segment};
use crate::limits;

/// Closed sockets that are kept for the next connections.
const SPARE_SOCKETS: usize = 2;

/// The flows' memory, and those of them that have something to send.
#[derive(Default)]
pub(crate) struct Flows {
    count: Cell<usize>,
    bytes: Cell<usize>,
    due: RefCell<VecDeque<Rc<Flow>>>,
    /// Sockets of closed flows. Clearing new buffers would cost more than a short connection does.
    spare: RefCell<Vec<Socket<'static>>>,
    /// Set only while the driver sleeps.
    driver: Cell<Option<Waker>>,
}

impl Flows {
    /// A flow for the SYN `segment`, unless there are too many. It does not answer until accepted.
    pub fn open(self: &Rc<Self>, segment: &Segment<'_>) -> Option<Rc<Flow>> {
        if self.count.get() >= limits::CONNECTIONS {
            return None;
        }
        let tier = limits::BUFFER_TIERS.iter().find(|(total, _)| self.bytes.get() < *total);
        let buffer = tier.map_or(limits::SMALLEST_BUFFER, |(_, size)| *size);
        let ring = || SocketBuffer::new(vec![0; buffer]);
        let spare = self.spare.borrow_mut().pop().filter(|it| it.recv_capacity() == buffer);
        let socket = spare.unwrap_or_else(|| Socket::new(ring(), ring()));
        let tcp = RefCell::new(Tcp::listen(segment, socket)?);
        self.count.set(self.count.get() + 1);
        self.bytes.set(self.bytes.get() + 2 * buffer);
        let flows = Rc::downgrade(self);
        Some(Rc::new(Flow { ends: segment.ends, buffer, flows, is_due: Cell::new(false), tcp }))
    }

    pub fn next_due(&self) -> Option<Rc<Flow>> {
        let flow = self.due.borrow_mut().pop_front()?;
        flow.is_due.set(false);
        Some(flow)
    }

    /// Wakes `driver` when a flow next falls due.
    pub fn wake_when_due(&self, driver: &Waker) {
        self.driver.set(Some(driver.clone()));
    }
}

pub(crate) struct Flow {
    pub ends: Endpoints,
    /// The size of its buffer in each direction.
    pub buffer: usize,
    flows: std::rc::Weak<Flows>,
    is_due: Cell<bool>,
    pub(super) tcp: RefCell<Tcp>,
}

impl Flow {
    /// Has the driver look for something to send.
    pub fn mark_due(self: &Rc<Self>) {
        if !self.is_due.replace(true)
            && let Some(flows) = self.flows.upgrade()
        {
            flows.due.borrow_mut().push_back(self.clone());
            if let Some(driver) = flows.driver.take() {
                driver.wake();
            }
        }
    }

    /// Resets the connection, losing what the guest has not yet received.
    pub fn abort(self: &Rc<Self>) {
        let mut tcp = self.tcp.borrow_mut();
        if tcp.socket().is_open() {
            tcp.socket().abort();
            tcp.broken = true;
            tcp.wake();
            self.mark_due();
        }
    }

    /// Resets the connection once the guest has all that was written, so that it does not take
    /// that for the whole.
    pub fn cut(self: &Rc<Self>) {
        self.tcp.borrow_mut().is_cut = true;
        self.mark_due();
    }

    /// Has a guest that has closed its half reset the connection, if it has closed its socket.
    pub fn probe(self: &Rc<Self>) {
        self.tcp.borrow_mut().must_probe = true;
        self.mark_due();
    }

    /// Whether the SYN `segment` repeats the one that opened this flow.
    pub fn was_opened_by(&self, segment: &Segment<'_>) -> bool {
        self.tcp.borrow().first_sequence == segment.sequence()
    }

    /// Takes in a segment. Gives the length of an immediate answer, which it put in `frame`.
    pub fn receive(&self, segment: &Segment<'_>, now: Instant, frame: &mut [u8]) -> Option<usize> {
        let tcp = &mut *self.tcp.borrow_mut();
        // smoltcp scales the window of its SYN, so it would take more than its buffer holds.
        let length = u32::try_from(segment.tcp.payload().len()).ok()?;
        let excess = segment.sequence().wrapping_add(length).wrapping_sub(tcp.buffer_end);
        // And half the number space away, its comparisons contradict each other and it panics.
        let is_far = excess.cast_signed().unsigned_abs() > 1 << 30;
        if is_far || length > 0 && excess.cast_signed() > 0 {
            return None;
        }
        let mut device = tcp.device(Some(segment.packet), frame)?;
        tcp.interface.poll_ingress_single(now, &mut device, &mut tcp.sockets);
        let answer = device.sent;
        match tcp.socket().state() {
            // A reset sends a half-open socket back to listening.
            State::Listen | State::Closed if segment.tcp.rst() || segment.opens() => {
                tcp.socket().abort();
                tcp.broken = true;
            }
            State::CloseWait if segment.tcp.fin() => {
                tcp.socket().set_keep_alive(Some(limits::PROBE.into()));
                tcp.watcher.take().into_iter().for_each(Waker::wake);
            }
            _ => {}
        }
        tcp.wake();
        tcp.finish_frame(answer?, frame)
    }

    /// Puts the next frame for the guest in `frame`, and gives its length.
    pub fn transmit(&self, now: Instant, frame: &mut [u8]) -> Option<usize> {
        let tcp = &mut *self.tcp.borrow_mut();
        if tcp.abandoned {
            tcp.linger(now);
        }
        if tcp.is_cut && tcp.socket().is_open() && tcp.socket().send_queue() == 0 {
            tcp.socket().abort();
            tcp.broken = true;
            tcp.wake();
        }
        let mut device = tcp.device(None, frame)?;
        tcp.interface.poll_egress(now, &mut device, &mut tcp.sockets);
        match device.sent {
            Some(length) => tcp.finish_frame(length, frame),
            None => tcp.probe(self.ends, frame),
        }
    }

    /// Whether the flow, having sent all it had, needs no more frames. The link loses nothing, so
    /// nothing is kept for TIME-WAIT.
    pub fn is_over(&self, now: Instant) -> bool {
        let mut tcp = self.tcp.borrow_mut();
        !tcp.socket().is_open() || tcp.linger_until.is_some_and(|until| until <= now)
    }

    /// When the flow next needs [`Flow::transmit`] even if no frame comes.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let tcp = &mut *self.tcp.borrow_mut();
        tcp.interface.poll_at(now, &tcp.sockets).into_iter().chain(tcp.linger_until).min()
    }

    /// The sequence and acknowledgement numbers of a reset that the guest would accept.
    pub fn numbers(&self) -> (u32, u32) {
        let tcp = self.tcp.borrow();
        (tcp.next_sequence.unwrap_or(0), tcp.first_sequence.wrapping_add(1))
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        if let Some(flows) = self.flows.upgrade() {
            flows.count.set(flows.count.get() - 1);
            flows.bytes.set(flows.bytes.get() - 2 * self.buffer);
            let (tcp, mut spare) = (self.tcp.get_mut(), flows.spare.borrow_mut());
            if spare.len() < SPARE_SOCKETS {
                let smoltcp::socket::Socket::Tcp(socket) = tcp.sockets.remove(tcp.handle);
                spare.push(socket);
            }
        }
    }
}

pub(super) struct Tcp {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    mtu: usize,
    /// The sequence number of the guest's SYN.
    first_sequence: u32,
    /// The guest's sequence number past the last byte that there is room for.
    buffer_end: u32,
    /// The number after the last that was sent. smoltcp does not tell.
    next_sequence: Option<u32>,
    /// The last acknowledgement that was sent.
    acknowledged: u32,
    must_probe: bool,
    linger_until: Option<Instant>,
    /// The stream is gone, so what the guest still sends is thrown away.
    pub abandoned: bool,
    pub is_cut: bool,
    /// One side has reset the connection.
    pub broken: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub watcher: Option<Waker>,
}

impl Tcp {
    fn listen(segment: &Segment<'_>, mut socket: Socket<'static>) -> Option<Self> {
        let buffer = socket.recv_capacity();
        // With fewer than four segments to a buffer, Linux waits on a timer for an
        // acknowledgement or for a wider window.
        let mtu = usize::from(MTU).min(buffer / 4 + 40);
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = RandomState::new().hash_one(segment.ends);
        let mut device = Device { mtu, incoming: None, outgoing: &mut [], sent: None };
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        interface.set_any_ip(true);

        socket.abort();
        socket.set_keep_alive(None);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.listen(segment.ends.remote.port()).ok()?;
        socket.pause_synack(true);
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);
        Some(Self {
            interface,
            sockets,
            handle,
            mtu,
            first_sequence: segment.sequence(),
            buffer_end: segment.sequence().wrapping_add(1 + u32::try_from(buffer).ok()?),
            next_sequence: None,
            acknowledged: 0,
            must_probe: false,
            linger_until: None,
            abandoned: false,
            is_cut: false,
            broken: false,
            reader: None,
            writer: None,
            watcher: None,
        })
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// Notes that `bytes` were taken out of the receive buffer.
    pub fn made_room(&mut self, bytes: usize) {
        self.buffer_end = self.buffer_end.wrapping_add(u32::try_from(bytes).unwrap_or(0));
    }

    fn device<'a>(&self, incoming: Option<&'a [u8]>, frame: &'a mut [u8]) -> Option<Device<'a>> {
        let outgoing = frame.get_mut(ETHERNET_HEADER..)?;
        Some(Device { mtu: self.mtu, incoming, outgoing, sent: None })
    }

    fn wake(&mut self) {
        let broken = self.broken;
        let socket = self.socket();
        let readable = socket.can_recv() || !socket.may_recv();
        // Waking a writer for every few bytes of room would make its segments small.
        let writable = socket.send_queue() <= socket.send_capacity() / 4 * 3 || broken;
        let wakers = [
            self.reader.take_if(|_| readable),
            self.writer.take_if(|_| writable),
            self.watcher.take_if(|_| broken),
        ];
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    /// Reads on for a stream that is gone: a reset could cost the guest the end of its response.
    fn linger(&mut self, now: Instant) {
        while let Ok(bytes @ 1..) = self.socket().recv(|bytes| (bytes.len(), bytes.len())) {
            self.made_room(bytes);
        }
        if self.socket().state() == State::FinWait2 {
            self.linger_until.get_or_insert(now + limits::LINGER.into());
        }
    }

    /// Puts a probe in `frame` if one is due. Bytes that are on their way do as well.
    fn probe(&mut self, ends: Endpoints, frame: &mut [u8]) -> Option<usize> {
        if !std::mem::take(&mut self.must_probe)
            || self.socket().state() != State::CloseWait
            || self.socket().send_queue() > 0
        {
            return None;
        }
        let probe = frame::probe(ends, self.next_sequence?, self.acknowledged);
        frame.get_mut(..probe.len())?.copy_from_slice(&probe);
        Some(probe.len())
    }

    /// Makes a frame of the packet of `length` bytes that smoltcp wrote.
    fn finish_frame(&mut self, length: usize, frame: &mut [u8]) -> Option<usize> {
        let (ethernet, packet) = frame.split_first_chunk_mut()?;
        *ethernet = frame::ethernet_header();
        let mut tcp = TcpPacket::new_checked(packet.get_mut(IP_HEADER..length)?).ok()?;
        // Rounding a scaled window can pull its edge back, and smoltcp then cuts off bytes that
        // it had invited. One unit less keeps the guest inside every later edge.
        tcp.set_window_len(tcp.window_len().saturating_sub(1));
        self.acknowledged = tcp.ack_number().0.cast_unsigned();
        let end = (tcp.seq_number() + tcp.segment_len()).0.cast_unsigned();
        if !tcp.rst() && self.next_sequence.is_none_or(|n| end.wrapping_sub(n).cast_signed() > 0) {
            self.next_sequence = Some(end);
        }
        Some(ETHERNET_HEADER + length)
    }
}
