//! A token service's answer. A token fits a header, and an error repeats nothing of the answer.

#![no_main]

use caisson_fuzz::Step;
use caisson_model::Time;
use caisson_tokens::{MAX_TOKEN, github, oauth2, sts};
use http::StatusCode;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = Step(input);
    let status = StatusCode::from_u16(input.choose(&[200, 201, 302, 400, 401, 500])).unwrap();
    let (body, now) = (input.0, Time::from_unix_ms(1 << 40));
    for answer in [
        oauth2::answer(status, body),
        github::answer(status, body, now),
        sts::answer(status, body, now),
    ] {
        assert!(status.is_success() || (answer.issued.is_err() && answer.refresh_token.is_none()));
        match answer.issued {
            Ok(issued) => {
                assert!((1..=MAX_TOKEN).contains(&issued.token.len()));
                http::HeaderValue::try_from(issued.token).unwrap();
            }
            // The seeds have this in each field.
            Err(message) => assert!(!message.contains('Z') && message.len() < 200, "{message}"),
        }
    }
});
