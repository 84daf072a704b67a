//! The processor features that a guest can get, by the names that Linux gives them.
//!
//! A new guest gets no feature that is not named here, so a newer processor or kernel adds nothing
//! unasked. TSX and MPX are left out because updates of microcode and kernels take them away, and
//! AMX and CET because a snapshot does not hold their state.

use caisson_vmm_protocol::CpuModel;

use self::Class::{Always, Hint, Host, V2, V3, V4};

pub const EAX: usize = 0;
pub const EBX: usize = 1;
pub const ECX: usize = 2;
pub const EDX: usize = 3;

/// A leaf of CPUID, its subleaf, and one of the four registers.
pub type Register = (u32, u32, usize);

/// The leaf that describes the state which XSAVE stores.
pub const XSAVE: u32 = 0xd;
const KVM: u32 = 0x4000_0001;

/// Which guests get a feature that the host has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Those of `x86-64-v2` and up. A host without it cannot offer these models.
    V2,
    /// Likewise from `x86-64-v3`.
    V3,
    /// Likewise for `x86-64-v4`.
    V4,
    /// Only those of `host`.
    Host,
    /// All: the speculation controls, and what KVM emulates on any processor.
    Always,
    /// All. It only describes the processor, so a saved guest runs on a host without it.
    Hint,
}

/// Features by their bits.
type Features = &'static [(u32, &'static str)];

#[rustfmt::skip]
const NAMED: &[(Register, Class, Features)] = &[
    ((1, 0, EDX), V2, &[
        (0, "fpu"), (2, "de"), (3, "pse"), (4, "tsc"), (5, "msr"), (6, "pae"), (7, "mce"),
        (8, "cx8"), (9, "apic"), (11, "sep"), (12, "mtrr"), (13, "pge"), (14, "mca"), (15, "cmov"),
        (16, "pat"), (19, "clflush"), (23, "mmx"), (24, "fxsr"), (25, "sse"), (26, "sse2"),
    ]),
    ((1, 0, EDX), Hint, &[(1, "vme"), (17, "pse36"), (27, "ss")]),
    ((1, 0, ECX), V2, &[
        (0, "pni"), (1, "pclmulqdq"), (9, "ssse3"), (13, "cx16"), (19, "sse4_1"), (20, "sse4_2"),
        (23, "popcnt"), (25, "aes"),
    ]),
    ((1, 0, ECX), V3, &[
        (12, "fma"), (22, "movbe"), (26, "xsave"), (28, "avx"), (29, "f16c"), (30, "rdrand"),
    ]),
    ((1, 0, ECX), Host, &[(17, "pcid")]),
    ((1, 0, ECX), Always, &[(21, "x2apic"), (24, "tsc_deadline_timer"), (31, "hypervisor")]),
    ((6, 0, EAX), Hint, &[(2, "arat")]),

    ((7, 0, EBX), V3, &[(0, "fsgsbase"), (3, "bmi1"), (5, "avx2"), (7, "smep"), (8, "bmi2")]),
    ((7, 0, EBX), V4, &[
        (16, "avx512f"), (17, "avx512dq"), (20, "smap"), (28, "avx512cd"), (30, "avx512bw"),
        (31, "avx512vl"),
    ]),
    ((7, 0, EBX), Host, &[
        (10, "invpcid"), (18, "rdseed"), (19, "adx"), (21, "avx512ifma"), (23, "clflushopt"),
        (24, "clwb"), (29, "sha_ni"),
    ]),
    ((7, 0, EBX), Always, &[(1, "tsc_adjust")]),
    ((7, 0, EBX), Hint, &[(6, "fdp_excptn_only"), (9, "erms"), (13, "zero_fcs_fds")]),
    ((7, 0, ECX), Host, &[
        (1, "avx512vbmi"), (2, "umip"), (3, "pku"), (6, "avx512_vbmi2"), (8, "gfni"), (9, "vaes"),
        (10, "vpclmulqdq"), (11, "avx512_vnni"), (12, "avx512_bitalg"), (14, "avx512_vpopcntdq"),
        (22, "rdpid"), (25, "cldemote"), (27, "movdiri"), (28, "movdir64b"),
    ]),
    ((7, 0, EDX), Host, &[(8, "avx512_vp2intersect"), (14, "serialize"), (23, "avx512_fp16")]),
    // KVM repeats the speculation controls in AMD's bits on every processor, and in these of
    // Intel's only under some kernels. So it is AMD's bits that a saved guest needs.
    ((7, 0, EDX), Hint, &[
        (4, "fsrm"), (10, "md_clear"), (26, "spec_ctrl"), (27, "intel_stibp"),
        (29, "arch_capabilities"), (31, "spec_ctrl_ssbd"),
    ]),
    ((7, 1, EAX), Host, &[(4, "avx_vnni"), (5, "avx512_bf16"), (7, "cmpccxadd"), (23, "avx_ifma")]),
    ((7, 1, EAX), Hint, &[(10, "fzrm"), (11, "fsrs"), (12, "fsrc")]),
    ((7, 1, EDX), Host, &[(4, "avx_vnni_int8"), (5, "avx_ne_convert"), (14, "prefetchiti")]),
    ((7, 2, EDX), Host, &[(0, "psfd"), (1, "ipred_ctrl"), (2, "rrsba_ctrl"), (4, "bhi_ctrl")]),
    ((7, 2, EDX), Hint, &[(5, "mcdt_no")]),

    ((XSAVE, 0, EAX), V3, &[(0, "x87_state"), (1, "sse_state"), (2, "avx_state")]),
    ((XSAVE, 0, EAX), V4, &[(5, "opmask_state"), (6, "zmm_hi256_state"), (7, "hi16_zmm_state")]),
    ((XSAVE, 0, EAX), Host, &[(9, "pkru_state")]),
    ((XSAVE, 1, EAX), V3, &[(0, "xsaveopt")]),
    ((XSAVE, 1, EAX), Host, &[(1, "xsavec"), (2, "xgetbv1"), (3, "xsaves")]),

    ((KVM, 0, EAX), Always, &[
        (0, "kvm_clocksource"), (3, "kvm_clocksource2"), (5, "kvm_steal_time"), (6, "kvm_pv_eoi"),
        (7, "kvm_pv_unhalt"), (9, "kvm_pv_tlb_flush"), (11, "kvm_pv_send_ipi"),
        (12, "kvm_poll_control"), (13, "kvm_pv_sched_yield"),
    ]),
    ((KVM, 0, EAX), Hint, &[(1, "kvm_nop_io_delay"), (24, "kvm_clocksource_stable")]),

    ((0x8000_0001, 0, ECX), V2, &[(0, "lahf_lm")]),
    ((0x8000_0001, 0, ECX), V3, &[(5, "abm")]),
    ((0x8000_0001, 0, ECX), Host, &[
        (4, "cr8_legacy"), (6, "sse4a"), (7, "misalignsse"), (8, "3dnowprefetch"),
    ]),
    ((0x8000_0001, 0, ECX), Hint, &[(1, "cmp_legacy"), (9, "osvw"), (22, "topoext")]),
    ((0x8000_0001, 0, EDX), V2, &[(11, "syscall"), (20, "nx"), (27, "rdtscp"), (29, "lm")]),
    ((0x8000_0001, 0, EDX), Host, &[(22, "mmxext"), (25, "fxsr_opt"), (26, "pdpe1gb")]),
    ((0x8000_0008, 0, EBX), Host, &[(0, "clzero"), (9, "wbnoinvd"), (28, "amd_psfd")]),
    ((0x8000_0008, 0, EBX), Always, &[(12, "ibpb"), (14, "ibrs"), (15, "stibp"), (24, "ssbd")]),
    ((0x8000_0008, 0, EBX), Host, &[(25, "virt_ssbd")]),
    ((0x8000_0008, 0, EBX), Hint, &[
        (2, "xsaveerptr"), (17, "stibp_always_on"), (19, "ibrs_same_mode"), (26, "ssb_no"),
        (30, "ibpb_ret"),
    ]),
    ((0x8000_0021, 0, EAX), Host, &[(8, "autoibrs"), (27, "sbpb")]),
    ((0x8000_0021, 0, EAX), Hint, &[
        (0, "no_nested_data_bp"), (1, "wrmsr_xx_base_ns"), (2, "lfence_rdtsc"), (5, "verw_clear"),
        (6, "null_sel_clr_base"), (9, "no_smm_ctl_msr"), (28, "ibpb_brtype"), (29, "srso_no"),
        (30, "srso_user_kernel_no"),
    ]),
    ((0x8000_0021, 0, ECX), Hint, &[(1, "tsa_sq_no"), (2, "tsa_l1_no")]),
];

/// Registers of features of which none has a name: more of XSAVE's state, and room for later ones.
const UNNAMED: &[Register] = &[
    (7, 1, EBX),
    (7, 1, ECX),
    (XSAVE, 0, EDX),
    (XSAVE, 1, ECX),
    (XSAVE, 1, EDX),
    (0x8000_0007, 0, EDX),
];

/// The leaves that a new guest can read, beside those with named features: the vendor's, KVM's and
/// the processor's names, its caches and its topology.
#[rustfmt::skip]
const DESCRIPTIONS: &[u32] = &[
    0, 2, 4, 0xb, 0x1f, 0x4000_0000, 0x8000_0000, 0x8000_0002, 0x8000_0003, 0x8000_0004,
    0x8000_0005, 0x8000_0006, 0x8000_0019, 0x8000_001d, 0x8000_001e,
];

impl Class {
    fn is_required_by(self, model: CpuModel) -> bool {
        match model {
            CpuModel::Host => false,
            CpuModel::V2 => self == V2,
            CpuModel::V3 => matches!(self, V2 | V3),
            CpuModel::V4 => matches!(self, V2 | V3 | V4),
        }
    }
}

/// Each register whose bits are features.
pub fn registers() -> Vec<Register> {
    let mut all: Vec<_> = NAMED.iter().map(|row| row.0).chain(UNNAMED.iter().copied()).collect();
    all.dedup();
    all
}

/// Whether a new guest can read this leaf.
pub fn is_shown(leaf: u32) -> bool {
    DESCRIPTIONS.contains(&leaf) || NAMED.iter().any(|((at, ..), ..)| *at == leaf)
}

/// The bits that a guest of `model` gets, if the host has them.
pub fn offered(register: Register, model: CpuModel) -> u32 {
    bits(register, |class| {
        model == CpuModel::Host || matches!(class, Always | Hint) || class.is_required_by(model)
    })
}

/// The bits without which a host cannot offer `model`.
pub fn required(register: Register, model: CpuModel) -> u32 {
    bits(register, |class| class.is_required_by(model))
}

/// The bits that a saved guest can do without.
pub fn hints(register: Register) -> u32 {
    bits(register, |class| class == Hint)
}

/// The name of each of these bits, or else its place.
pub fn names(register: Register, bits: u32) -> impl Iterator<Item = String> {
    (0..32).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| {
        let (leaf, subleaf, place) = register;
        match features(register, |_| true).find(|feature| feature.0 == bit) {
            Some((_, name)) => name.into(),
            None => format!("CPUID({leaf:#x},{subleaf}).E{}X[{bit}]", ["A", "B", "C", "D"][place]),
        }
    })
}

fn bits(register: Register, wanted: impl Fn(Class) -> bool) -> u32 {
    features(register, wanted).fold(0, |bits, (bit, _)| bits | 1 << bit)
}

fn features(
    register: Register,
    wanted: impl Fn(Class) -> bool,
) -> impl Iterator<Item = (u32, &'static str)> {
    let rows = NAMED.iter().filter(move |(at, class, _)| *at == register && wanted(*class));
    rows.flat_map(|(.., features)| features.iter().copied())
}
