//! The serial port: a 16550A that takes no input, and whose last output is kept for diagnosis.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use vm_superio::Trigger;
use vm_superio::serial::{NoEvents, SerialState};

use crate::{Interrupt, RestoreError};

/// How much of the guest's output is kept.
pub const CONSOLE_BYTES: usize = 32 << 10;

/// The serial port.
pub struct Serial(vm_superio::Serial<InterruptLine, NoEvents, ConsoleTail>);

/// What a snapshot keeps of the port: its registers, and none of the output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSerial {
    divisor: [u8; 2],
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    looped_back: Vec<u8>,
}

impl Serial {
    /// A port as at power-on.
    pub fn new(interrupt: Interrupt) -> Self {
        Self(vm_superio::Serial::new(InterruptLine(interrupt), ConsoleTail::default()))
    }

    /// A port as it was saved.
    pub fn restore(saved: &SavedSerial, interrupt: Interrupt) -> Result<Self, RestoreError> {
        let state = SerialState {
            baud_divisor_low: saved.divisor[0],
            baud_divisor_high: saved.divisor[1],
            interrupt_enable: saved.interrupt_enable,
            interrupt_identification: saved.interrupt_identification,
            line_control: saved.line_control,
            line_status: saved.line_status,
            modem_control: saved.modem_control,
            modem_status: saved.modem_status,
            scratch: saved.scratch,
            in_buffer: saved.looped_back.clone(),
        };
        vm_superio::Serial::from_state(
            &state,
            InterruptLine(interrupt),
            NoEvents,
            ConsoleTail::default(),
        )
        .map(Self)
        .map_err(|_| RestoreError("the serial port's buffer"))
    }

    /// The port's state.
    pub fn save(&self) -> SavedSerial {
        let state = self.0.state();
        SavedSerial {
            divisor: [state.baud_divisor_low, state.baud_divisor_high],
            interrupt_enable: state.interrupt_enable,
            interrupt_identification: state.interrupt_identification,
            line_control: state.line_control,
            line_status: state.line_status,
            modem_control: state.modem_control,
            modem_status: state.modem_status,
            scratch: state.scratch,
            looped_back: state.in_buffer,
        }
    }

    /// The guest reads one of the eight registers.
    pub fn read(&mut self, register: u8) -> u8 {
        self.0.read(register)
    }

    /// The guest writes one.
    pub fn write(&mut self, register: u8, value: u8) {
        // Neither the line nor the tail can fail.
        let _ = self.0.write(register, value);
    }

    /// The end of the output, without the carriage returns that a terminal needs.
    pub fn console(&self) -> String {
        let bytes: Vec<u8> =
            self.0.writer().0.iter().copied().filter(|byte| *byte != b'\r').collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

struct InterruptLine(Interrupt);

impl Trigger for InterruptLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        (self.0)();
        Ok(())
    }
}

#[derive(Default)]
struct ConsoleTail(VecDeque<u8>);

impl Write for ConsoleTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for byte in bytes {
            if self.0.len() == CONSOLE_BYTES {
                self.0.pop_front();
            }
            self.0.push_back(*byte);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_only_its_end() {
        let mut serial = Serial::new(Box::new(|| {}));
        let flood = [&[b'x'; 2 * CONSOLE_BYTES][..], b"the end\n"].concat();
        flood.iter().for_each(|byte| serial.write(0, *byte));
        assert_eq!(serial.console().as_bytes(), &flood[flood.len() - CONSOLE_BYTES..]);
    }

    #[test]
    fn a_restored_port_has_its_registers_and_none_of_the_output() {
        let mut serial = Serial::new(Box::new(|| {}));
        serial.write(0, b'x');
        serial.write(7, 42);
        let mut restored = Serial::restore(&serial.save(), Box::new(|| {})).unwrap();
        assert_eq!((restored.read(7), restored.console()), (42, String::new()));
    }
}
