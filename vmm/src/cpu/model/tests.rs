use super::*;

/// A host that has every feature.
fn host(vendor: &[u8; 12]) -> Model {
    let words = vendor.as_chunks().0;
    let [ebx, edx, ecx] = [0, 1, 2].map(|place| u32::from_le_bytes(words[place]));
    let mut leaves = vec![Leaf(0, None, [0x1f, ebx, ecx, edx])];
    leaves.extend([1, 0x8000_0001, 0x8000_0008, 0x8000_000a].map(|leaf| Leaf(leaf, None, [!0; 4])));
    leaves.extend([7, 0xb].map(|leaf| Leaf(leaf, Some(0), [!0; 4])));
    leaves.extend(
        [(0, 1), (3, 3)]
            .map(|(subleaf, level)| Leaf(4, Some(subleaf), [0xffff_c003 | level << 5; 4])),
    );
    Model::new(2_000_000, leaves)
}

fn seen(cpuid: &CpuId, leaf: u32, subleaf: u32) -> kvm_cpuid_entry2 {
    *cpuid.as_slice().iter().find(|entry| (entry.function, entry.index) == (leaf, subleaf)).unwrap()
}

#[test]
fn no_guest_sees_vmx_or_svm_even_if_its_snapshot_says_so() {
    let mut forged = host(b"AuthenticAMD");
    forged.cpuid.iter_mut().skip(1).for_each(|leaf| leaf.2 = [!0; 4]);
    forged.cpuid.push(Leaf(1, Some(5), [!0; 4]));
    let forged = forged.sanitized();
    assert_eq!(seen(&forged.cpuid(0, 1).unwrap(), 1, 5).ecx & 1 << 5, 0);
    for model in [host(b"GenuineIntel"), host(b"AuthenticAMD"), forged] {
        let cpuid = model.cpuid(0, 1).unwrap();
        assert_eq!(seen(&cpuid, 1, 0).ecx & (1 << 5 | 1), 1);
        assert_eq!(seen(&cpuid, 0x8000_0001, 0).ecx & (1 << 2 | 1), 1);
        assert_eq!(seen(&cpuid, 0x8000_000a, 0).edx, 0);
    }
}

#[test]
fn the_vcpus_are_the_cores_of_one_socket() {
    let intel = host(b"GenuineIntel").cpuid(4, 6).unwrap();
    assert_eq!(seen(&intel, 1, 0).ebx >> 16, 4 << 8 | 8);
    let cores = seen(&intel, 0xb, 1);
    assert_eq!((cores.eax, cores.ebx, cores.ecx, cores.edx), (3, 6, 0x201, 4));
    assert_eq!([0, 3].map(|cache| seen(&intel, 4, cache).eax >> 14), [5 << 12, 5 << 12 | 5]);
    let amd = host(b"AuthenticAMD").cpuid(31, 32).unwrap();
    assert_eq!(seen(&amd, 0x8000_0008, 0).ecx, 5 << 12 | 31);
}

/// What KVM reports for a Sapphire Rapids under Linux 6.1, as Firecracker's tests record it.
fn sapphire_rapids() -> Model {
    let leaves = vec![
        Leaf(0, None, [0x1f, 0x756e_6547, 0x6c65_746e, 0x4965_6e69]),
        Leaf(1, None, [0x806f8, 0x10800, 0xf7fa_3203, 0x0f8b_fbff]),
        Leaf(7, Some(0), [2, 0xf1bf_27eb, 0x1b41_5f4e, 0xafc1_4410]),
        Leaf(7, Some(1), [0x30, 0, 0, 0]),
        Leaf(7, Some(2), [0, 0, 0, 0x17]),
        Leaf(0xd, Some(0), [0x602e7, 0x240, 0x2b00, 0]),
        Leaf(0xd, Some(1), [0x1f, 0x240, 0, 0]),
        Leaf(0xd, Some(2), [0x100, 0x240, 0, 0]),
        Leaf(0xd, Some(5), [0x40, 0x440, 0, 0]),
        Leaf(0xd, Some(6), [0x200, 0x480, 0, 0]),
        Leaf(0xd, Some(7), [0x400, 0x680, 0, 0]),
        Leaf(0xd, Some(9), [8, 0xa80, 0, 0]),
        Leaf(0xd, Some(17), [0x40, 0xac0, 2, 0]),
        Leaf(0xd, Some(18), [0x2000, 0xb00, 6, 0]),
        Leaf(0x1d, Some(0), [1, 0, 0, 0]),
        Leaf(0x4000_0001, None, [0x0100_7efb, 0, 0, 0]),
        Leaf(0x8000_0001, None, [0, 0, 0x121, 0x2c10_0800]),
        Leaf(0x8000_0008, None, [0x392e, 0x0100_d200, 0, 0]),
    ];
    Model::new(2_000_000, leaves)
}

/// The same host, with these bits of a register flipped.
fn flipped(mut host: Model, (leaf, subleaf, register): Register, bits: u32) -> Model {
    let found = host.cpuid.iter_mut().find(|at| (at.0, at.1.unwrap_or(0)) == (leaf, subleaf));
    found.unwrap().2[register] ^= bits;
    host
}

fn why(result: Result<impl std::fmt::Debug>) -> String {
    match result {
        Err(Error::Incompatible(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_new_guest_gets_none_of_amx() {
    let guest = sapphire_rapids().for_new_guest(CpuModel::Host).unwrap();
    let cpuid = guest.cpuid(0, 1).unwrap();
    let state = seen(&cpuid, 0xd, 0);
    assert_eq!((state.eax, state.ecx), (0x2e7, 0xa88));
    assert_eq!(seen(&cpuid, 0xd, 1).eax, 0xf, "no XFD");
    assert_eq!(seen(&cpuid, 7, 0).edx & (1 << 22 | 1 << 23 | 1 << 24 | 1 << 25), 1 << 23);
    let is_amx =
        |entry: &kvm_cpuid_entry2| matches!((entry.function, entry.index), (0x1d, _) | (0xd, 17..));
    assert!(!cpuid.as_slice().iter().any(is_amx));
}

#[test]
fn a_feature_that_has_no_name_is_not_given() {
    let future = host(b"GenuineIntel").for_new_guest(CpuModel::Host).unwrap().describe();
    assert!(future.contains(" avx512f ") && !future.contains("CPUID("), "{future}");
    assert!(host(b"GenuineIntel").describe().contains("CPUID(0x7,0).ECX[7]"));
}

#[test]
fn each_level_has_its_features_and_the_speculation_controls_and_no_more() {
    for (model, has, lacks) in [
        (CpuModel::V2, "sse4_2", "avx"),
        (CpuModel::V3, "avx2", "avx512f"),
        (CpuModel::V4, "avx512vl", "sha_ni"),
        (CpuModel::Host, "sha_ni", "amx_tile"),
    ] {
        let described = sapphire_rapids().for_new_guest(model).unwrap().describe();
        let names: Vec<_> = described.split(' ').collect();
        for name in [has, "aes", "pclmulqdq", "ibrs", "ibpb", "ssbd", "md_clear"] {
            assert!(names.contains(&name), "{model:?} lacks {name}");
        }
        assert!(!names.contains(&lacks), "{model:?} has {lacks}");
    }
}

#[test]
fn a_level_that_the_processor_lacks_is_refused_with_the_missing_names() {
    let older = flipped(sapphire_rapids(), (7, 0, EBX), 1 << 16 | 1 << 30);
    assert_eq!(why(older.for_new_guest(CpuModel::V4)), "this processor lacks avx512f, avx512bw");
    older.for_new_guest(CpuModel::V3).unwrap();
}

#[test]
fn a_saved_guest_needs_its_features_but_not_its_hints() {
    let host = sapphire_rapids();
    let [all, v3] = [CpuModel::Host, CpuModel::V3].map(|model| host.for_new_guest(model).unwrap());
    let without_sha = flipped(host.clone(), (7, 0, EBX), 1 << 29);
    assert_eq!(why(all.check(&without_sha)), "this processor lacks sha_ni");
    v3.check(&without_sha).unwrap();
    all.check(&flipped(host.clone(), (7, 0, EDX), 1 << 4 | 1 << 10 | 1 << 26)).unwrap();
    assert!(why(v3.check(&flipped(host.clone(), (0xd, 2, EBX), 0x40))).contains("XSAVE"));
    assert!(why(v3.check(&self::host(b"AuthenticAMD"))).contains("GenuineIntel"));
}

#[test]
fn a_host_that_loses_tsx_strands_no_new_guest_and_one_that_was_saved_with_it_keeps_it() {
    let with_tsx = flipped(sapphire_rapids(), (7, 0, EBX), 1 << 4 | 1 << 11);
    with_tsx.for_new_guest(CpuModel::Host).unwrap().check(&sapphire_rapids()).unwrap();
    let saved = with_tsx.clone().sanitized();
    saved.check(&with_tsx).unwrap();
    assert_eq!(seen(&saved.cpuid(0, 1).unwrap(), 7, 0).ebx >> 11 & 1, 1);
    assert!(why(saved.check(&sapphire_rapids())).ends_with("CPUID(0x7,0).EBX[11]"));
}
