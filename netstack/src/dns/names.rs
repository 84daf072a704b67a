//! The made-up address of each name that the guest has looked up. None is ever given again.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use caisson_policy::HostName;

use crate::limits;

const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();

pub(crate) struct Names {
    in_order: Vec<HostName>,
    addresses: HashMap<HostName, Ipv4Addr>,
}

impl Names {
    pub fn new(mut in_order: Vec<HostName>) -> Self {
        in_order.truncate(limits::NAMES);
        let addresses = in_order.iter().cloned().zip((FIRST..).map(Ipv4Addr::from_bits)).collect();
        Self { in_order, addresses }
    }

    /// Whether `address` is in 198.18.0.0/15, where nothing real is.
    pub fn is_synthetic(address: Ipv4Addr) -> bool {
        address.to_bits() >> 17 == FIRST >> 17
    }

    /// The address of `name`, which is handed out now if need be and if one is left.
    pub fn address(&mut self, name: &HostName) -> Option<Ipv4Addr> {
        if let Some(address) = self.addresses.get(name) {
            return Some(*address);
        }
        let index = Some(self.in_order.len()).filter(|index| *index < limits::NAMES)?;
        let address = Ipv4Addr::from_bits(FIRST + u32::try_from(index).ok()?);
        self.in_order.push(name.clone());
        self.addresses.insert(name.clone(), address);
        Some(address)
    }

    pub fn name(&self, address: Ipv4Addr) -> Option<&HostName> {
        self.in_order.get(usize::try_from(address.to_bits().checked_sub(FIRST)?).ok()?)
    }

    pub fn in_order(&self) -> &[HostName] {
        &self.in_order
    }
}
