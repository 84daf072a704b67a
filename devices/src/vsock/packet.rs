//! The header of a vsock packet (virtio 1.2, section 5.10.6).

/// The size of a header.
pub const HEADER: usize = 44;
/// The most bytes after a header.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// Every guest has this address: it can reach no other.
pub const GUEST_CID: u64 = 3;
const HOST_CID: u64 = 2;
const STREAM: u16 = 1;

pub const REQUEST: u16 = 1;
pub const RESPONSE: u16 = 2;
pub const RESET: u16 = 3;
pub const SHUTDOWN: u16 = 4;
pub const DATA: u16 = 5;
pub const CREDIT_UPDATE: u16 = 6;
pub const CREDIT_REQUEST: u16 = 7;

/// The flags of a shutdown: what its sender will no longer do.
pub const NO_RECEIVE: u32 = 1;
pub const NO_SEND: u32 = 2;
pub const NEITHER: u32 = NO_RECEIVE | NO_SEND;

#[derive(Debug, Clone, Copy, Default)]
pub struct Header {
    pub host_port: u32,
    pub guest_port: u32,
    pub length: u32,
    pub operation: u16,
    pub flags: u32,
    /// How many bytes its sender can hold for the connection.
    pub window: u32,
    /// How many its sender has passed on, since the connection began.
    pub forwarded: u32,
}

impl Header {
    /// Reads a header from the guest. Nothing comes of one that is not for a stream to the host.
    pub fn decode(bytes: &[u8; HEADER]) -> Option<Self> {
        let long = |at: usize| bytes[at..].first_chunk().copied().map(u64::from_le_bytes);
        let word = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        let half = |at: usize| bytes[at..].first_chunk().copied().map(u16::from_le_bytes);
        if (long(0)?, long(8)?, half(28)?) != (GUEST_CID, HOST_CID, STREAM) {
            return None;
        }
        Some(Self {
            guest_port: word(16)?,
            host_port: word(20)?,
            length: word(24)?,
            operation: half(30)?,
            flags: word(32)?,
            window: word(36)?,
            forwarded: word(40)?,
        })
    }

    /// Writes a header for the guest.
    pub fn encode(&self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[0..8].copy_from_slice(&HOST_CID.to_le_bytes());
        bytes[8..16].copy_from_slice(&GUEST_CID.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.host_port.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.guest_port.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.length.to_le_bytes());
        bytes[28..30].copy_from_slice(&STREAM.to_le_bytes());
        bytes[30..32].copy_from_slice(&self.operation.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.flags.to_le_bytes());
        bytes[36..40].copy_from_slice(&self.window.to_le_bytes());
        bytes[40..44].copy_from_slice(&self.forwarded.to_le_bytes());
        bytes
    }
}
