//! The identity of a caller.

use super::context::{CallerKeys, Key};
use super::evaluate::PolicyKind;
use super::policy::{ParsedPolicy, arn_fields};
use crate::config::limits::check_name;
use crate::error::{Error, NameKind, Result};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// IAM's limit on a role's inline policies, in characters other than whitespace.
const MAX_POLICY: usize = 10_240;

const ANONYMOUS: &str = "anonymous";

/// An identity for a client to [act as](crate::sqs::Sqs#access-policies): a role, an AWS service or
/// an anonymous caller. It is never authenticated.
///
/// ```
/// use inqueue::sqs::Principal;
///
/// let consumer = Principal::role("111122223333", "consumer")?.policy(
///     r#"{"Statement": {"Effect": "Allow", "Action": "sqs:ReceiveMessage", "Resource": "*"}}"#,
/// )?;
/// let bucket = Principal::service("s3.amazonaws.com")?
///     .source_arn("arn:aws:s3:::uploads")?
///     .source_account("123456789012")?;
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Principal {
    /// The name shown in a denial.
    pub(crate) caller: String,
    /// Another name that a policy may use: the role's ARN, when `caller` is its session ARN.
    pub(super) alias: Option<String>,
    /// `None` for a service or an anonymous caller.
    pub(super) account: Option<String>,
    pub(super) is_administrator: bool,
    pub(super) policies: Vec<Arc<ParsedPolicy>>,
    /// The values of the condition keys that describe the caller.
    pub(super) context: CallerKeys,
}

impl Principal {
    /// Creates a role in any account. It has no permissions until it is given a
    /// [policy](Self::policy) or a queue's policy names it. The name may include a path, as in
    /// `service-role/worker`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] for a malformed account or name.
    pub fn role(account: impl AsRef<str>, name: impl AsRef<str>) -> Result<Self> {
        let (account, path) = (account.as_ref(), name.as_ref());
        check_name(NameKind::Account, account)?;
        check_name(NameKind::Role, path)?;
        let name = path.rsplit('/').next().unwrap_or(path);
        let arn = format!("arn:aws:iam::{account}:role/{path}");
        let session = format!("arn:aws:sts::{account}:assumed-role/{name}/inqueue");
        Ok(Self::identity(account, session, arn, "AssumedRole"))
    }

    /// Creates an AWS service principal, such as `sns.amazonaws.com`. Only a queue's policy can
    /// grant it access.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] for a malformed name.
    pub fn service(name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        check_name(NameKind::Service, name)?;
        Ok(Self::of_service(name))
    }

    /// Creates a caller without credentials. Only a queue policy for `"*"` can grant it access,
    /// and it cannot send to or receive from an [encrypted](super::Reason::Encrypted) queue.
    pub fn anonymous() -> Self {
        let keys = [
            ("principalaccount", "anonymous"),
            ("principaltype", "Anonymous"),
            ("userid", "anonymous"),
        ];
        Self::new(ANONYMOUS.into()).with(keys)
    }

    /// Adds an identity policy to a role. Statements about other services are ignored.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPolicy`] if the policy is malformed, exceeds IAM's limit of 10,240
    /// characters or uses an unsupported feature, or if this principal is not a role.
    pub fn policy(mut self, json: impl AsRef<str>) -> Result<Self> {
        let json = json.as_ref();
        if self.account.is_none() {
            return Err(invalid_policy(
                "only a role can have an identity policy; use the queue's policy",
            ));
        }
        if json.chars().filter(|c| !c.is_whitespace()).nth(MAX_POLICY).is_some() {
            return Err(invalid_policy(format_args!(
                "it has over {MAX_POLICY} characters; split it"
            )));
        }
        let rules = ParsedPolicy::parse(json, PolicyKind::Identity(self.policies.len()))
            .map_err(invalid_policy)?;
        self.policies.push(Arc::new(rules));
        Ok(self)
    }

    /// Sets `aws:SourceArn`, the resource on whose behalf a service calls. If the ARN contains an
    /// account (a topic's does, a bucket's does not), this also sets the
    /// [source account](Self::source_account).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] if `arn` does not have the six fields of an ARN.
    pub fn source_arn(self, arn: impl AsRef<str>) -> Result<Self> {
        let arn = arn.as_ref();
        check_name(NameKind::Arn, arn)?;
        let [.., account, _] = arn_fields(arn).unwrap_or_default();
        let this = self.with([("sourcearn", arn)]);
        if account.is_empty() { Ok(this) } else { this.source_account(account) }
    }

    /// Sets `aws:SourceAccount` and `aws:SourceOwner`, the account on whose behalf a service calls.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] if `account` is not 12 digits.
    pub fn source_account(self, account: impl AsRef<str>) -> Result<Self> {
        let account = account.as_ref();
        check_name(NameKind::Account, account)?;
        Ok(self.with([("sourceaccount", account), ("sourceowner", account)]))
    }

    /// Sets a condition key that describes the caller, such as `aws:SourceIp`, `aws:PrincipalOrgID`
    /// or `aws:PrincipalTag/team`. `aws:SecureTransport` defaults to true.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPolicy`] if the key is not supported, or if its value comes from the
    /// request.
    pub fn context(self, key: impl AsRef<str>, value: impl ToString) -> Result<Self> {
        let key = key.as_ref();
        match Key::parse(key) {
            Key::Unknown => Err(invalid_policy(format_args!(
                "the condition key {key:?} is not supported; check its spelling"
            ))),
            Key::Caller(name) => Ok(self.with([(name, &*value.to_string())])),
            _ => Err(invalid_policy(format_args!(
                "the key {key:?} comes from the request and cannot be set"
            ))),
        }
    }

    pub(crate) fn administrator(account: &str) -> Self {
        let arn = format!("arn:aws:iam::{account}:user/admin");
        let user = Self::identity(account, arn.clone(), arn, "User").with([("username", "admin")]);
        Self { is_administrator: true, ..user }
    }

    /// The SNS service principal, delivering for a topic in `account`.
    pub(crate) fn topic(arn: &str, account: &str) -> Self {
        let source = [("sourcearn", arn), ("sourceaccount", account), ("sourceowner", account)];
        Self::of_service("sns.amazonaws.com").with(source)
    }

    /// Returns this principal with its ARNs in `partition`.
    pub(crate) fn in_partition(&self, partition: &str) -> Cow<'_, Self> {
        if partition == "aws" {
            return Cow::Borrowed(self);
        }
        let relocate = |arn: &str| match arn.strip_prefix("arn:aws:") {
            Some(rest) => format!("arn:{partition}:{rest}"),
            None => arn.into(),
        };
        let (caller, alias) = (relocate(&self.caller), self.alias.as_deref().map(relocate));
        let mut moved = Self { caller, alias, ..self.clone() };
        if let Some(arn) = self.context.get("principalarn") {
            moved.context.set("principalarn", &relocate(arn));
        }
        Cow::Owned(moved)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.caller == ANONYMOUS
    }

    /// Returns the ARN of the user or role, or else the name shown in a denial.
    pub(crate) fn arn(&self) -> &str {
        self.alias.as_ref().unwrap_or(&self.caller)
    }

    pub(crate) fn belongs_to(&self, account: &str) -> bool {
        self.account.as_deref() == Some(account)
    }

    fn new(caller: String) -> Self {
        Self {
            caller,
            alias: None,
            account: None,
            is_administrator: false,
            policies: Vec::new(),
            context: CallerKeys::new(),
        }
        .with([("securetransport", "true"), ("viaawsservice", "false")])
    }

    fn identity(account: &str, caller: String, arn: String, kind: &str) -> Self {
        let described = Self::new(caller).with([
            ("principalaccount", account),
            ("principalarn", &arn),
            ("principalisawsservice", "false"),
            ("principaltype", kind),
        ]);
        Self { alias: Some(arn), account: Some(account.into()), ..described }
    }

    fn of_service(name: &str) -> Self {
        Self::new(name.into())
            .with([("principalisawsservice", "true"), ("principalservicename", name)])
    }

    fn with<const N: usize>(mut self, keys: [(impl Into<Cow<'static, str>>, &str); N]) -> Self {
        keys.into_iter().for_each(|(key, value)| self.context.set(key, value));
        self
    }
}

fn invalid_policy(problem: impl ToString) -> Error {
    Error::InvalidPolicy { problem: problem.to_string() }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Principal")
            .field("caller", &self.caller)
            .field("policies", &self.policies.len())
            .field("context", &self.context)
            .finish()
    }
}
