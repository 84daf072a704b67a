//! Gets a secret's next token once, for all sandboxes, processes and hosts.
//!
//! Whoever finds the token due claims the renewal in the secret's row, asks, and stores what came:
//! the token with the next refresh token, or the failure and when to try again. Only then is the
//! token used. The others wait for the row to change.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::Catalog;
use caisson_catalog::secrets::{self, Failure, Renewal, SecretRecord, Source, Token};
use caisson_egress::Dialer;
use caisson_keyring::Keyring;
use caisson_model::{Code, Error, Owner, Result, Time};
use caisson_sql::{Database, Sql};
use caisson_tokens::{Answer, Issued};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::{program, service};

/// The time that a token service or a program has.
const ATTEMPT: Duration = Duration::from_secs(20);
/// After this long, a process that has claimed a renewal is taken for dead.
const CLAIM: Duration = Duration::from_secs(30);
/// The longest that a request waits for a token.
const MAX_WAIT: Duration = Duration::from_secs(55);
/// How often the row is read while another process has the claim.
const POLL: Duration = Duration::from_millis(100);
/// The pause after a failure. It doubles with each in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The life of a token that states none, and the bounds on one that does.
const USUAL_LIFE: Duration = Duration::from_secs(300);
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);
/// A token is renewed in the last quarter of its life, and at most this early.
const EARLIEST_RENEWAL: Duration = Duration::from_secs(300);
/// The requests that may wait for one role's keys.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// What the renewals of one process share.
pub(crate) struct Renewals {
    database: Database,
    keyring: Keyring,
    dialer: Arc<Dialer>,
    under_way: TaskTracker,
}

/// Gets one secret's tokens.
pub(crate) struct Renewer {
    renewals: Arc<Renewals>,
    /// Its `renewal` is empty.
    record: SecretRecord,
    /// Whose row has its state. A single host keeps what a program prints only in memory.
    owner: Option<Owner>,
    known: Mutex<Renewal>,
    turn: Arc<tokio::sync::Mutex<()>>,
    waiting_bytes: Semaphore,
}

impl Renewals {
    pub fn new(catalog: &Catalog, dialer: Arc<Dialer>) -> Arc<Self> {
        let (database, keyring) = (catalog.secrets.clone(), catalog.keyring.clone());
        Arc::new(Self { database, keyring, dialer, under_way: TaskTracker::new() })
    }

    pub fn of_stored(self: &Arc<Self>, owner: &Owner, record: &SecretRecord) -> Arc<Renewer> {
        self.renewer(Some(owner.clone()), record.clone())
    }

    pub fn of_command(self: &Arc<Self>, record: &SecretRecord, is_fleets: bool) -> Arc<Renewer> {
        let name = format!("command:{}", record.name);
        let record = SecretRecord::new(&name, Vec::new(), record.source.clone());
        self.renewer(is_fleets.then_some(Owner::SHARED), record)
    }

    fn renewer(self: &Arc<Self>, owner: Option<Owner>, mut record: SecretRecord) -> Arc<Renewer> {
        Arc::new(Renewer {
            renewals: self.clone(),
            known: std::mem::take(&mut record.renewal).into(),
            record,
            owner,
            turn: Arc::default(),
            waiting_bytes: Semaphore::new(MAX_WAITING_BYTES),
        })
    }

    pub async fn close(&self) {
        self.under_way.close();
        if timeout(CLAIM, self.under_way.wait()).await.is_err() {
            tracing::error!("a token's renewal was not stored");
        }
    }
}

impl Renewer {
    /// Counts a request of this size that is about to wait for a token.
    pub fn admit(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let room = self.waiting_bytes.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
        room.map_err(|_| Error::new(Code::LimitReached, "too many requests are waiting for it"))
    }

    /// A token that has not expired. The error is a [`Code::Conflict`] if the secret has been
    /// replaced or removed.
    pub async fn token(self: &Arc<Self>) -> Result<Token> {
        let settled = || outcome(&self.known.lock(), Time::now());
        let renewed = async {
            if let Some(outcome) = settled() {
                return outcome;
            }
            let turn = self.turn.clone().lock_owned().await;
            if let Some(outcome) = settled() {
                return outcome;
            }
            // A caller that gives up must not lose a refresh token.
            let this = self.clone();
            let renewal = async move {
                let _turn = turn;
                this.renew().await
            };
            self.renewals.under_way.spawn(renewal).await?
        };
        let late = || Error::new(Code::UpstreamFailed, "its renewal takes too long");
        match timeout(MAX_WAIT, renewed).await.unwrap_or_else(|_| Err(late())) {
            Err(error) if error.code() != Code::Conflict => {
                unexpired(&self.known.lock(), Time::now()).ok_or(error)
            }
            other => other,
        }
    }

    async fn renew(self: &Arc<Self>) -> Result<Token> {
        let claimed = loop {
            if self.renewals.under_way.is_closed() {
                return Err(Error::new(Code::UpstreamFailed, "caisson is shutting down"));
            }
            match self.update(claim).await {
                Ok((Step::Done(outcome), _)) => return outcome,
                Ok((Step::Wait, _)) => sleep(POLL).await,
                Ok((Step::Ask, state)) => break state,
                Err(error) if error.code() == Code::Conflict => return Err(error),
                Err(error) => return Err(self.pause_here(&error)),
            }
        };
        let began = Time::now();
        let late = |_| Err(format!("it got no token in {} s", ATTEMPT.as_secs())).into();
        let answer = timeout(ATTEMPT, self.ask(&claimed)).await.unwrap_or_else(late);
        let token = answer.issued.map(|issued| self.dated(issued, began));
        if let Err(cause) = &token {
            tracing::warn!(secret = self.record.name, cause, "cannot renew a secret's token");
        }
        let (rotated, mut is_reported) = (answer.refresh_token, false);
        loop {
            let (claimed, given) = (claimed.clone(), (token.clone(), rotated.clone()));
            let store = move |state: &mut Renewal, is_same| settle(state, is_same, &claimed, given);
            match self.update(store).await {
                Ok(((), state)) => {
                    let now = Time::now();
                    let expired = || Error::new(Code::UpstreamFailed, "its token came too late");
                    let stored = outcome(&state, now).or_else(|| unexpired(&state, now).map(Ok));
                    return stored.unwrap_or_else(|| Err(expired()));
                }
                Err(error) if error.code() == Code::Conflict => return Err(error),
                // Nothing else has the new refresh token, so this goes on for as long as it takes.
                Err(error) if !std::mem::replace(&mut is_reported, true) => {
                    tracing::error!(secret = self.record.name, %error, "cannot store a renewal yet");
                }
                Err(_) => {}
            }
            sleep(FIRST_PAUSE).await;
        }
    }

    async fn ask(&self, state: &Renewal) -> Answer {
        match &self.record.source {
            Source::Command(command) => program::run(command).await.into(),
            _ => {
                let for_key = self.owner.as_ref().is_some_and(|owner| owner.key().is_some());
                let rotated = state.refresh_token.as_deref();
                service::ask(&self.renewals.dialer, &self.record, for_key, rotated).await
            }
        }
    }

    fn dated(&self, Issued { token, key, life }: Issued, began: Time) -> Token {
        let life = life.unwrap_or(USUAL_LIFE).clamp(SHORTEST_LIFE, LONGEST_LIFE);
        // A program's is kept for as long as the operator said.
        let is_printed = matches!(self.record.source, Source::Command(_));
        let early = if is_printed { Duration::ZERO } else { (life / 4).min(EARLIEST_RENEWAL) };
        // It may have been made as soon as it was asked for. A slow answer must still be of use.
        let least = Time::now().plus(SHORTEST_LIFE / 2);
        let [renew_at, expires_at] = [life - early, life].map(|it| began.plus(it).max(least));
        Token { value: token, key, renew_at, expires_at }
    }

    /// Spares a store that fails the requests that wait.
    fn pause_here(&self, error: &Error) -> Error {
        tracing::warn!(secret = self.record.name, %error, "cannot claim a token's renewal");
        let (message, retry_at) = ("caisson's store is failing", Time::now().plus(FIRST_PAUSE));
        self.known.lock().failure = Some(Failure { message: message.into(), count: 0, retry_at });
        Error::new(Code::UpstreamFailed, message)
    }

    /// Changes the state in one transaction, and gives it as it then is. `change` is told whether
    /// the row still has this very secret, or only its refresh token.
    async fn update<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Renewal, bool) -> T + Send + 'static,
    ) -> Result<(T, Renewal)> {
        let Some(owner) = self.owner.clone() else {
            let mut known = self.known.lock();
            return Ok((change(&mut known, true), known.clone()));
        };
        let this = self.clone();
        let update = move |db: &Sql| {
            let (ours, keyring) = (&this.record, &this.renewals.keyring);
            let is_same =
                |it: &SecretRecord| it.source == ours.source && it.private == ours.private;
            let is_command = matches!(ours.source, Source::Command(_));
            if is_command {
                secrets::take_turn(db)?;
            }
            let mut record = match secrets::get_locked(db, keyring, &owner, &ours.name)? {
                Some(Ok(record)) if is_same(&record) => record,
                Some(Ok(record)) if has_same_grant(&record.source, &ours.source) => record,
                _ if is_command => {
                    secrets::put(db, keyring, &owner, ours).map(|()| ours.clone())?
                }
                _ => return Ok(None),
            };
            let (before, is_same) = (record.renewal.clone(), is_same(&record));
            let given = change(&mut record.renewal, is_same);
            if record.renewal != before {
                secrets::put_renewal(db, keyring, &owner, &record)?;
            }
            Ok(is_same.then_some((given, record.renewal)))
        };
        let updated = self.renewals.database.write(update).await?;
        let updated =
            updated.ok_or_else(|| Error::conflict("it has just been replaced; try again"))?;
        self.known.lock().clone_from(&updated.1);
        Ok(updated)
    }
}

enum Step {
    Done(Result<Token>),
    Wait,
    Ask,
}

fn claim(state: &mut Renewal, is_same: bool) -> Step {
    let now = Time::now();
    if let Some(outcome) = outcome(state, now) {
        Step::Done(outcome)
    } else if !is_same || state.claimed_until.is_some_and(|until| now < until) {
        Step::Wait
    } else {
        state.claimed_until = Some(now.plus(CLAIM));
        Step::Ask
    }
}

/// Stores what came of asking under the state `claimed`. It may be done twice.
fn settle(
    state: &mut Renewal,
    is_same: bool,
    claimed: &Renewal,
    (token, rotated): (Result<Token, String>, Option<String>),
) {
    let is_ours =
        state.claimed_until.take_if(|until| Some(*until) == claimed.claimed_until).is_some();
    // Another process has taken over and got further, or this is the second time.
    if state.refresh_token != claimed.refresh_token {
        return;
    }
    state.refresh_token = rotated.or(state.refresh_token.take());
    match token {
        Ok(token) if is_same => (state.token, state.failure) = (Some(token), None),
        Err(message) if is_same && is_ours => {
            let count = state.failure.as_ref().map_or(0, |failure| failure.count);
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_PAUSE);
            let (count, retry_at) = (count.saturating_add(1), Time::now().plus(pause));
            state.failure = Some(Failure { message, count, retry_at });
        }
        _ => {}
    }
}

/// What a request gets now, unless it is time to ask.
fn outcome(state: &Renewal, now: Time) -> Option<Result<Token>> {
    if let Some(token) = state.token.as_ref().filter(|token| now < token.renew_at) {
        return Some(Ok(token.clone()));
    }
    let failure = state.failure.as_ref().filter(|failure| now < failure.retry_at)?;
    let failed = || Error::new(Code::UpstreamFailed, failure.message.clone());
    Some(unexpired(state, now).ok_or_else(failed))
}

fn unexpired(state: &Renewal, now: Time) -> Option<Token> {
    state.token.clone().filter(|token| now < token.expires_at)
}

/// What a secret that replaces `old` keeps of it. Its owner has only the first refresh token, and
/// many servers revoke the grant if that is used again.
pub(crate) fn carried_over(old: SecretRecord, new: &Source) -> Renewal {
    let Renewal { refresh_token, claimed_until, .. } = old.renewal;
    if has_same_grant(&old.source, new) {
        Renewal { refresh_token, claimed_until, ..Renewal::default() }
    } else {
        Renewal::default()
    }
}

/// With the URL in it, a rotated token never goes to another server.
fn has_same_grant(one: &Source, other: &Source) -> bool {
    matches!((one, other), (Source::Oauth2(one), Source::Oauth2(other))
        if one.refresh_token.is_some()
            && (&one.refresh_token, &one.token_url) == (&other.refresh_token, &other.token_url))
}
