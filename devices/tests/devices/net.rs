//! The network card, between the fake driver and the gateway's `Link`.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use caisson_devices::{Card, Net, Transport};
use caisson_guest_link::{GUEST_MAC, Link, MTU};
use tokio::time::timeout;

use crate::driver::{Driver, pattern};

const LARGEST: usize = MTU as usize + 14;
const DEADLINE: Duration = Duration::from_secs(60);

fn pair(rate: Option<u64>) -> (Driver<Net>, Card) {
    let guest = Driver::new(Net);
    let card = Card::new(guest.device.clone(), rate).unwrap();
    (guest, card)
}

fn try_receive(card: &mut Card) -> Option<Vec<u8>> {
    let mut frame = vec![0; LARGEST];
    let polled = card.poll_receive(&mut Context::from_waker(Waker::noop()), &mut frame);
    let Poll::Ready(length) = polled else { return None };
    frame.truncate(length.unwrap());
    Some(frame)
}

fn try_send(card: &mut Card, frame: &[u8]) -> bool {
    card.poll_send(&mut Context::from_waker(Waker::noop()), frame).map(Result::unwrap).is_ready()
}

#[tokio::test]
async fn the_card_tells_the_guest_its_address_and_its_mtu() {
    let (guest, _) = pair(None);
    let mut config = [0; 12];
    guest.device.read(0x100, &mut config);
    assert_eq!((&config[..6], &config[10..]), (&GUEST_MAC[..], &MTU.to_le_bytes()[..]));
}

#[tokio::test]
async fn the_largest_frame_comes_out_whole_and_malformed_ones_are_dropped() {
    let ((mut guest, mut card), frame) = (pair(None), pattern(LARGEST, 3));
    guest.offer(1, &[&[0; 5]], &[]);
    guest.offer(1, &[&[0; 12], &frame, &[1]], &[]);
    guest.offer(1, &[&[0; 7], &[0; 5], &frame[..100], &frame[100..]], &[]);
    assert!(try_receive(&mut card) == Some(frame));
    assert_eq!(try_receive(&mut card), None);
    card.flush();
    assert_eq!(guest.waiting(1), 3);
}

#[tokio::test]
async fn a_frame_waits_for_enough_buffers_and_is_then_merged_across_them() {
    let ((mut guest, mut card), frame) = (pair(None), pattern(LARGEST, 4));
    (0..16).for_each(|_| guest.offer(0, &[], &[4096]));
    assert!(!try_send(&mut card, &frame));
    assert_eq!(guest.waiting(0), 0);
    (0..2).for_each(|_| guest.offer(0, &[], &[4096]));
    assert!(try_send(&mut card, &frame));
    assert_eq!((guest.waiting(0), guest.interrupts()), (17, 0));
    card.flush();
    assert_eq!(guest.interrupts(), 1);
    let bytes: Vec<u8> = std::iter::from_fn(|| guest.take(0)).flatten().collect();
    assert_eq!(bytes[..12], [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 17, 0]);
    assert!(bytes[12..] == frame);
}

#[tokio::test]
async fn a_paused_card_moves_nothing() {
    let (mut guest, mut card) = pair(None);
    guest.offer(0, &[], &[4096]);
    guest.offer(1, &[&[7; 72]], &[]);
    guest.device.pause();
    assert_eq!((try_send(&mut card, &[1; 60]), try_receive(&mut card)), (false, None));
    guest.device.resume();
    assert_eq!((try_send(&mut card, &[1; 60]), try_receive(&mut card)), (true, Some(vec![7; 60])));
}

#[tokio::test]
async fn a_doorbell_that_the_sender_answers_still_wakes_the_receiver() {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let ((mut guest, mut card), woken) = (pair(None), Arc::new(Woken(false.into())));
    let receiver = Waker::from(Arc::clone(&woken));
    assert!(card.poll_receive(&mut Context::from_waker(&receiver), &mut [0; 100]).is_pending());
    guest.offer(1, &[&[7; 72]], &[]);
    let send_in_vain = poll_fn(|cx| {
        assert!(card.poll_send(cx, &[0; 60]).is_pending());
        if woken.0.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    });
    timeout(DEADLINE, send_in_vain).await.unwrap();
    assert_eq!(try_receive(&mut card), Some(vec![7; 60]));
}

#[tokio::test]
async fn each_way_has_a_rate_of_its_own() {
    let (mut guest, mut card) = pair(Some(1));
    for _ in 0..2 {
        guest.offer(0, &[], &[4096]);
        guest.offer(1, &[&[7; 4000]], &[]);
    }
    assert_eq!([(); 2].map(|()| try_receive(&mut card).is_some()), [true, false]);
    assert_eq!([(); 2].map(|()| try_send(&mut card, &[1; 4000])), [true, false]);
}

#[tokio::test]
async fn a_frame_over_the_rate_is_delayed_and_not_lost() {
    let (mut guest, mut card) = pair(Some(30_000));
    for seed in 0..3 {
        guest.offer(0, &[], &[4096]);
        let frame = pattern(4000, seed);
        timeout(DEADLINE, poll_fn(|cx| card.poll_send(cx, &frame))).await.unwrap().unwrap();
        assert_eq!(guest.take(0).unwrap()[12..], frame);
    }
}
