//! The guest's virtio-mmio devices and serial port.
