//! An instant on the host's clock.

use std::fmt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An instant, to the millisecond. It is written as in RFC 3339, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(u64);

/// The last instant that the calendar library can write.
const LATEST: u64 = 253_402_207_200_000;

impl Time {
    /// The present.
    pub fn now() -> Self {
        // The two monotonic clocks are one, unless a test has paused tokio's. Then this follows it.
        let (timers, real) = (tokio::time::Instant::now().into_std(), Instant::now());
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let ahead = wall + timers.saturating_duration_since(real);
        Self(0).plus(ahead.saturating_sub(real.saturating_duration_since(timers)))
    }

    /// The instant this many milliseconds after the start of 1970.
    pub fn from_unix_ms(milliseconds: u64) -> Self {
        Self(milliseconds.min(LATEST))
    }

    /// Milliseconds since the start of 1970.
    pub fn unix_ms(self) -> u64 {
        self.0
    }

    /// How long after `earlier` this is; zero if it is before.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// The same, to the nearest second, and at least 1.
    pub fn seconds_since(self, earlier: Self) -> u64 {
        (self.since(earlier) + Duration::from_millis(500)).as_secs().max(1)
    }

    /// This long afterwards.
    pub fn plus(self, period: Duration) -> Self {
        Self::from_unix_ms(self.0.saturating_add(period.as_millis().try_into().unwrap_or(LATEST)))
    }

    /// This long from now.
    pub fn after_seconds(seconds: u64) -> Self {
        Self::now().plus(Duration::from_secs(seconds))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stamp = jiff::Timestamp::from_millisecond(self.0.cast_signed());
        write!(out, "{:.3}", stamp.map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let stamp: jiff::Timestamp =
            String::deserialize(input)?.parse().map_err(serde::de::Error::custom)?;
        Ok(Self::from_unix_ms(stamp.as_millisecond().try_into().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_is_written_with_milliseconds_and_reads_back() {
        assert_eq!(Time(1_767_323_045_000).to_string(), "2026-01-02T03:04:05.000Z");
        let far = Time::from_unix_ms(u64::MAX);
        assert_eq!(serde_json::from_value::<Time>(serde_json::json!(far)).unwrap(), far);
    }
}
