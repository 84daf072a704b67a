//! One connection, and the statements that it has prepared.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::failure::Failure;
use super::settings::{Server, Settings};
use super::socket::Socket;

/// For each server, from the look-up of its name to the end of the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A little over `statement_timeout`, so that a server that lives says so first.
pub const ANSWER_TIMEOUT: Duration = Duration::from_millis(4500);
/// A frozen host loses its locks before those who wait for them give up. No commit is acknowledged
/// before a synchronous standby has it, whatever the server's default.
const SET_UP: &str = "
    SET statement_timeout = '4s';
    SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') IN ('off', 'local');
    SHOW transaction_read_only";

type Driver = Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>;

pub struct Connection {
    client: Client,
    /// Moves bytes between the client and the socket. `None` once it has ended.
    driver: Option<Driver>,
    socket: Socket,
    statements: HashMap<String, Statement>,
}

impl Connection {
    /// Connects to the first server that takes writes.
    pub fn open(settings: &Settings) -> Result<Self, Failure> {
        let mut failure = Failure::Closed("there is no server".into());
        for server in &settings.servers {
            match Self::open_to(server, settings) {
                Ok(connection) => return Ok(connection),
                Err(_) if matches!(failure, Failure::Silent(_)) => {}
                Err(other) => failure = other,
            }
        }
        Err(failure)
    }

    fn open_to(server: &Server, settings: &Settings) -> Result<Self, Failure> {
        let (Server { host, port }, deadline) = (server, Instant::now() + CONNECT_TIMEOUT);
        let socket = match server.is_local() {
            true => Socket::unix(&format!("{host}/.s.PGSQL.{port}"))?,
            false => Socket::tcp(host, *port, deadline)?,
        };
        let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut settings.tls.clone(), host);
        let login = socket.run(deadline, settings.config.connect_raw(socket.clone(), tls))?;
        let (client, driver) = login.map_err(|error| Failure::closed(&error))?;
        let (driver, statements) = (Some(Box::pin(driver) as Driver), HashMap::new());
        let mut this = Self { client, driver, socket, statements };
        let answers =
            this.call(CONNECT_TIMEOUT, async |client| client.simple_query(SET_UP).await)?;
        let is_read_only = answers.iter().any(|answer| {
            matches!(answer, SimpleQueryMessage::Row(row)
                if matches!(row.try_get("transaction_read_only"), Ok(Some("on"))))
        });
        if is_read_only { Err(Failure::Closed("it is read-only".into())) } else { Ok(this) }
    }

    pub fn prepare(&mut self, timeout: Duration, sql: &str) -> Result<Statement, Failure> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.call(timeout, async |client| client.prepare(sql).await)?;
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    pub fn call<T>(
        &mut self,
        timeout: Duration,
        request: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        let Self { client, driver, socket, .. } = self;
        let (mut request, mut end) = (pin!(request(client)), None);
        let both = poll_fn(|context| {
            let answer = request.as_mut().poll(context);
            if answer.is_pending()
                && let Some(Poll::Ready(ended)) =
                    driver.as_mut().map(|it| it.as_mut().poll(context))
            {
                // Dropping it wakes the request.
                (*driver, end) = (None, ended.err());
            }
            answer
        });
        socket.run(Instant::now() + timeout, both)?.map_err(|error| match end {
            Some(end) if error.is_closed() => Failure::closed(&end),
            _ => error.into(),
        })
    }
}
