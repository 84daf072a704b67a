//! `/init` of the emulated host.

fn main() {
    caisson_relay::run();
}
