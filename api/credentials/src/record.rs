//! Checks a secret as its owner wrote it, and makes its record.

use caisson_catalog::secrets::{SecretRecord, Source};
use caisson_model::{ConfiguredSecret, Error, NewSecret, Owner, Result, SecretSharing, check_name};
use caisson_policy::{HostPattern, Target};
use caisson_tokens::{github, oauth2, sts};

use crate::sharing;

const MAX_HOSTS: usize = 256;

/// Its keys are still as they were written.
pub(crate) fn of_new(owner: &Owner, name: &str, new: NewSecret) -> Result<SecretRecord> {
    check_name("a secret", name)?;
    let has_service = token_service(&new)?.is_some();
    let NewSecret { value, file, env, oauth2, github_app, aws, hosts, private, .. } = new;
    let NewSecret { keys, header, format, basic_user, basic, .. } = new;
    let file = file.map(std::path::absolute).transpose().map_err(Error::invalid)?;
    let plain = [value.map(Source::Value), file.map(Source::File), env.map(Source::Env)];
    let made =
        [oauth2.map(Source::Oauth2), github_app.map(Source::GithubApp), aws.map(Source::Aws)];
    let mut given = plain.into_iter().chain(made).flatten();
    let (Some(mut source), None) = (given.next(), given.next()) else {
        let message = "give one of `value`, `file`, `env`, `oauth2`, `github_app` and `aws`";
        return Err(Error::invalid(message));
    };
    match &mut source {
        Source::Value(_) => {}
        Source::File(_) | Source::Env(_) | Source::Command(_) => {
            owner.require_operator("a secret from the host's files or environment")?;
        }
        Source::Oauth2(client) => oauth2::tidy(client).map_err(|it| it.during("oauth2"))?,
        Source::GithubApp(app) => github::tidy(app).map_err(|it| it.during("github_app"))?,
        Source::Aws(keys) => sts::tidy(keys).map_err(|it| it.during("aws"))?,
    }
    if private {
        owner.require_operator("a token service that is `private`")?;
        if !has_service {
            return Err(Error::invalid("`private` is about a token service, and this has none"));
        }
    }
    let sharing = SecretSharing { keys, header, format, basic_user, basic };
    if sharing != SecretSharing::default() {
        owner.require_operator(sharing::SHARING)?;
    }
    let record =
        SecretRecord { private, sharing, ..SecretRecord::new(name, parse_hosts(&hosts)?, source) };
    sharing::check(&record).map(|()| record)
}

pub(crate) fn of_configured(name: &str, secret: ConfiguredSecret) -> Result<SecretRecord> {
    check_name("a secret", name)?;
    let ConfiguredSecret { command, hosts, keys, header, format, basic_user, basic } = secret;
    if command.argv.first().is_none_or(|program| program.trim().is_empty()) {
        let message = "give its program, as in command = { argv = [\"gh\", \"auth\", \"token\"] }";
        return Err(Error::invalid(message));
    } else if command.ttl_seconds == Some(0) {
        return Err(Error::invalid("`ttl_seconds` is at least 1"));
    }
    let keys = keys.iter().map(|key| key.trim().into()).collect();
    let sharing = SecretSharing { keys, header, format, basic_user, basic };
    let record = SecretRecord::new(name, parse_hosts(&hosts)?, Source::Command(command));
    let record = SecretRecord { sharing, ..record };
    sharing::check(&record).map(|()| record)
}

/// Where the daemon would ask for this secret's tokens.
pub fn token_service(new: &NewSecret) -> Result<Option<Target>> {
    let role = new.aws.as_ref().filter(|keys| keys.role_arn.is_some());
    let endpoint = (new.oauth2.as_ref().map(oauth2::endpoint))
        .or_else(|| new.github_app.as_ref().map(github::endpoint))
        .or_else(|| role.map(sts::endpoint));
    Ok(endpoint.transpose()?.map(|endpoint| endpoint.target))
}

fn parse_hosts(hosts: &[String]) -> Result<Vec<HostPattern>> {
    if !(1..=MAX_HOSTS).contains(&hosts.len()) {
        let message = format!("`hosts` must name 1 to {MAX_HOSTS} hosts that may get the secret");
        return Err(Error::invalid(message));
    }
    let parse = |host: &String| host.parse().map_err(|it| Error::invalid(it).during("`hosts`"));
    hosts.iter().map(parse).collect()
}
