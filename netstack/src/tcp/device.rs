//! What smoltcp takes for a network card: one packet in and one packet out, with no queue.

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

pub(super) struct Device<'a> {
    pub mtu: usize,
    pub incoming: Option<&'a [u8]>,
    pub outgoing: &'a mut [u8],
    /// The length of the packet that smoltcp put in `outgoing`.
    pub sent: Option<usize>,
}

pub(super) struct Incoming<'a>(&'a [u8]);

pub(super) struct Outgoing<'a> {
    buffer: &'a mut [u8],
    sent: &'a mut Option<usize>,
}

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        self.sent.is_none().then_some(Outgoing { buffer: self.outgoing, sent: &mut self.sent })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu;
        // The filter has checked the IP header, and memory does not corrupt segments.
        capabilities.checksum.ipv4 = Checksum::Tx;
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        match self.buffer.get_mut(..length) {
            Some(packet) => {
                *self.sent = Some(length);
                write(packet)
            }
            // smoltcp keeps to the MTU, which the buffer holds.
            None => write(&mut vec![0; length]),
        }
    }
}
