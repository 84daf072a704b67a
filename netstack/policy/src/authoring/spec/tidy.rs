//! Gives a rule one spelling, and refuses fields that are malformed or contradict each other.

use crate::authoring::limits::{MAX_LIST, MAX_TEXT};
use crate::enforce::Glob;
use crate::spec::{given, header_name, settable_header};
use crate::text::shown;
use crate::url::Url;
use crate::{Hosts, InjectSpec, Mode, PolicyError, QuerySpec, RuleSpec, WhenTainted};

fn refuse<T>(message: impl Into<String>) -> Result<T, PolicyError> {
    Err(PolicyError::new(message))
}

impl RuleSpec {
    pub(crate) fn tidied(mut self) -> Result<Self, PolicyError> {
        self.trim()?;
        self.check_mode()?;
        self.check_ask()?;
        if self.ports.iter().flatten().any(|port| *port == 0) {
            return refuse("0 is not a port; write a number from 1 to 65535");
        }
        for method in self.methods.iter_mut().flatten() {
            method.make_ascii_uppercase();
            // HTTP allows `*` and `GET.` too, but in `deny` such a slip would deny nothing.
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if method.is_empty() || !method.bytes().all(plain) {
                return refuse(format!(
                    "`{}` is not a method; list each, as in [\"GET\", \"POST\"], \
                     or leave `methods` out for any",
                    shown(method)
                ));
            }
        }
        for path in self.paths.iter().flatten() {
            Glob::new(path)?;
        }
        if let Some(name) =
            self.push.iter().flatten().find(|name| !crate::is_git_ref(&name.replace('*', "x")))
        {
            return refuse(format!(
                "`{}` is not a full ref; write it as in `refs/heads/agent/*`",
                shown(name)
            ));
        }
        for name in self.headers.iter().flatten().chain(self.header_patterns.keys()) {
            header_name(name)?;
        }
        for (name, value) in &self.set_headers {
            settable_header(name, value)?;
        }
        self.inject.iter().try_for_each(InjectSpec::check)?;
        self.tidy_sigv4()?;
        self.tidy_registry_fields()?;
        self.tidy_content()?;
        if matches!(self.host, Hosts::Addresses(_)) && (self.taints || !self.inject.is_empty()) {
            return refuse(
                "`inject` and `taints` need a host name; \
                 give this address one under [upstream.hosts] in the configuration",
            );
        }
        Ok(self)
    }

    fn trim(&mut self) -> Result<(), PolicyError> {
        let query = match &mut self.query {
            QuerySpec::Only(parameters) => Some(parameters),
            QuerySpec::Whole(_) => None,
        };
        let lists = [&mut self.methods, &mut self.paths, &mut self.headers, &mut self.push];
        let lists: Vec<_> = lists.into_iter().flatten().chain(query).collect();
        let others = [
            self.ports.as_ref().map_or(0, Vec::len),
            self.inject.len(),
            self.header_patterns.len(),
            self.set_headers.len(),
        ];
        if lists.iter().map(|list| list.len()).chain(others).any(|length| length > MAX_LIST) {
            return refuse(format!("a list has more than {MAX_LIST} entries; split the rule"));
        }
        let injected = self.inject.iter_mut().flat_map(|it| {
            let optional = [
                &mut it.header,
                &mut it.format,
                &mut it.basic_user,
                &mut it.env,
                &mut it.placeholder,
            ];
            optional.into_iter().flatten().chain([&mut it.secret])
        });
        let account = self.budget.iter_mut().flat_map(|budget| &mut budget.account);
        let single = self.name.iter_mut().chain(account).chain(self.set_headers.values_mut());
        for text in lists.into_iter().flatten().chain(injected).chain(single) {
            *text = text.trim().to_owned();
            if text.len() > MAX_TEXT {
                return refuse(format!("`{}` is longer than {MAX_TEXT} bytes", shown(text)));
            } else if text.contains(char::is_control) {
                return refuse(format!("`{}` holds a control character", shown(text)));
            }
        }
        Ok(())
    }

    fn tidy_registry_fields(&mut self) -> Result<(), PolicyError> {
        if let Some(registry) = &mut self.tokens_for {
            let url = Url::parse(&format!("https://{}", registry.trim()));
            *registry = url.map_err(|error| error.at("tokens_for"))?.target.to_string();
        }
        let roles = [self.only_redirects, self.registry_login, self.tokens_for.is_some()];
        let is_read = |method: &String| method == "GET" || method == "HEAD";
        let only_reads = self.methods.as_ref().is_some_and(|all| all.iter().all(is_read))
            && self.max_body == Some(0)
            && !self.websocket;
        if roles.into_iter().filter(|given| *given).count() > 1 {
            refuse(
                "`only_redirects`, `registry_login` and `tokens_for` each need a rule of their own",
            )
        } else if self.only_redirects && !(self.redirects && self.name.is_some()) {
            refuse(
                "`only_redirects` needs redirects = true, and the `name` of the rule that redirects",
            )
        } else if self.registry_login && !only_reads {
            refuse(
                "`registry_login` is for pulls: it needs methods = [\"GET\", \"HEAD\"] and \
                 max_body = 0, and no `websocket`",
            )
        } else {
            Ok(())
        }
    }

    fn check_mode(&self) -> Result<(), PolicyError> {
        if self.mode == Mode::Tcp && self.ports.is_none() {
            return refuse("a rule in `tcp` mode needs `ports`, as in ports = [5432]");
        }
        let mut http_only = self.request_fields().chain(self.treatment_fields());
        match http_only.next() {
            Some(field) if self.mode != Mode::Http => refuse(format!(
                "`{field}` cannot be enforced in `{}` mode, where requests are not read; \
                 remove one of the two",
                self.mode
            )),
            _ => Ok(()),
        }
    }

    /// Refuses what has no meaning in `deny`, where ignoring it would hide a misunderstanding.
    pub(crate) fn check_as_deny(&self) -> Result<(), PolicyError> {
        let others = given([
            ("mode", self.mode != Mode::Http),
            ("private", self.private),
            ("ask", self.ask),
            ("taints", self.taints),
            ("when_tainted", self.when_tainted != WhenTainted::Drop),
            ("budget", self.budget.is_some()),
        ]);
        match self.treatment_fields().chain(others).next() {
            Some(field) => refuse(format!(
                "`{field}` has no meaning in `deny`, which takes `host`, `name`, `ports`, \
                 `methods`, `paths` and `path_pattern`"
            )),
            None => Ok(()),
        }
    }
}

impl InjectSpec {
    fn check(&self) -> Result<(), PolicyError> {
        let (header, format) = self.header_and_format();
        settable_header(header, format)?;
        let variable = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if self.secret.is_empty() {
            refuse("`secret` is empty; give the name of a stored secret")
        } else if self.basic_user.is_some() && (self.header.is_some() || self.format.is_some()) {
            refuse(
                "`basic_user` takes the place of `header` and `format`; remove one or the others",
            )
        } else if self.basic
            && (self.basic_user.is_some() || self.header.is_some() || self.format.is_some())
        {
            refuse(
                "`basic` takes the place of `basic_user`, `header` and `format`; remove it or them",
            )
        } else if self.basic_user.as_ref().is_some_and(|user| user.contains(':')) {
            refuse("`basic_user` cannot hold a colon; the password is the secret")
        } else if format.matches("{}").count() != 1 {
            refuse("`format` needs one `{}`, where the secret goes, as in \"Bearer {}\"")
        } else if self.env.as_deref().is_some_and(|name| !variable(name)) {
            refuse("`env` is the name of a variable, as in EXAMPLE_API_KEY")
        } else if self.placeholder.is_some() && self.env.is_none() {
            refuse("`placeholder` is the value of a variable; name that in `env`")
        } else {
            Ok(())
        }
    }
}
