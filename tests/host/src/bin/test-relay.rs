//! The relay, built where these tests can find it.

fn main() {
    caisson_relay::run();
}
