//! Finds out whether this host's KVM can really run a guest.
//!
//! Some hosts have a `/dev/kvm` that only interprets a guest kernel's instructions, and knows few
//! of them. So the test program is in 64-bit kernel mode, and uses ones that take a processor.

use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_regs};
use kvm_ioctls::VcpuExit;
use vm_memory::{Bytes, GuestAddress};

use crate::boot::flat_segments;
use crate::error::{Context, Error, Result};
use crate::machine::create_vm;
use crate::memory::Ram;
use crate::process::inherit_kvm;
use crate::seccomp::{self, Role};

const PORT: u16 = 0x10;
const INPUT: u32 = 21;
const CODE: u64 = 0x4000;
#[rustfmt::skip]
const PROGRAM: [u8; 15] = [
    0x66, 0x0f, 0x6e, 0xc0, // movd xmm0, eax
    0x66, 0x0f, 0xfe, 0xc0, // paddd xmm0, xmm0
    0x66, 0x0f, 0x7e, 0xc0, // movd eax, xmm0
    0xe7, 0x10,             // out PORT, eax
    0xf4,                   // hlt
];
/// Three levels of page tables, which map the first 2 MiB to themselves.
const PAGE_TABLES: [(u64, u64); 3] = [(0x1000, 0x2003), (0x2000, 0x3003), (0x3000, 0x83)];

/// Runs a few guest instructions, and checks what they compute.
///
/// # Safety
///
/// Nothing in the process owns the descriptor on which the protocol passes `/dev/kvm`.
pub unsafe fn probe() -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let kvm = unsafe { inherit_kvm() }?;
    seccomp::report_violations()?;
    seccomp::confine(Role::Starter)?;
    let vm = create_vm(&kvm)?;
    let ram = Ram::new(2 << 20)?;
    ram.attach(&vm)?;
    for (address, entry) in PAGE_TABLES {
        ram.guest().write_obj(entry, GuestAddress(address)).to("write the page tables")?;
    }
    ram.guest().write_slice(&PROGRAM, GuestAddress(CODE)).to("write the test program")?;

    let mut vcpu = vm.create_vcpu(0).to("create a vCPU")?;
    let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).to("ask KVM for its features")?;
    vcpu.set_cpuid2(&cpuid).to("set a vCPU's features")?;
    let mut special = vcpu.get_sregs().to("read a vCPU's registers")?;
    flat_segments(&mut special);
    (special.cs.l, special.cs.db) = (1, 0);
    // Protection and paging; PAE and SSE; long mode.
    (special.cr0, special.cr4, special.efer) = (0x8000_0033, 0x220, 0x500);
    special.cr3 = PAGE_TABLES[0].0;
    vcpu.set_sregs(&special).to("put a vCPU in 64-bit mode")?;
    let registers = kvm_regs { rip: CODE, rax: INPUT.into(), rflags: 2, ..Default::default() };
    vcpu.set_regs(&registers).to("set a vCPU's registers")?;

    loop {
        return match vcpu.run() {
            Ok(VcpuExit::IoOut(PORT, sum)) if sum == (2 * INPUT).to_le_bytes() => Ok(()),
            Err(error) if error.errno() == libc::EINTR => continue,
            Ok(exit) => Err(format!("a short test program ended in {exit:?}")),
            Err(error) => Err(error.to_string()),
        }
        .to("run a guest on this host's KVM");
    }
}
