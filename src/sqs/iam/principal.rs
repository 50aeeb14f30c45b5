//! Who makes a call.

use super::context::Key;
use super::evaluate::PolicyKind;
use super::policy::{ParsedPolicy, arn_fields};
use crate::error::{Error, NameKind, Result};
use crate::limits::check_name;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// The most characters, not counting white space, that IAM allows in a role's inline policies.
const MAX_POLICY: usize = 10_240;

/// Somebody for a client to [act as](crate::sqs::Sqs#access-policies): a role, an AWS service or
/// an anonymous caller. It is taken at its word: nobody is authenticated.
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
    /// What a denial calls it.
    pub(super) caller: String,
    /// What else a policy may call it: a role's ARN, where `caller` is its session's.
    pub(super) alias: Option<String>,
    /// `None` for a service or an anonymous caller.
    pub(super) account: Option<String>,
    pub(super) is_administrator: bool,
    pub(super) policies: Vec<Arc<ParsedPolicy>>,
    /// The values of the condition keys that describe it.
    pub(super) context: BTreeMap<String, String>,
}

impl Principal {
    /// A role of any account, with no permissions until it is given a [policy](Self::policy) or
    /// a queue's policy names it. The name may have a path, as in `service-role/worker`.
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

    /// An AWS service, such as `sns.amazonaws.com`. Only a queue's policy can let it in.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] for a malformed name.
    pub fn service(name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        check_name(NameKind::Service, name)?;
        Ok(Self::of_service(name))
    }

    /// A caller without credentials. Only a queue's policy for `"*"` can let it in.
    pub fn anonymous() -> Self {
        let keys = [("principalaccount", "anonymous"), ("principaltype", "Anonymous")];
        Self::new("anonymous".into()).with(keys)
    }

    /// Adds an identity policy to a role. Its statements about other services are passed over.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPolicy`] if it is malformed, has more than IAM's 10,240 characters or has
    /// something that is not evaluated, or if this is not a role.
    pub fn policy(mut self, json: impl AsRef<str>) -> Result<Self> {
        let json = json.as_ref();
        if self.account.is_none() {
            return Err(invalid_policy(
                "only a role has an identity policy; use the queue's policy",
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

    /// The resource that a service calls for, as `aws:SourceArn`. If the ARN has an account, as a
    /// topic's has and a bucket's has not, that becomes the [source account](Self::source_account).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless it has an ARN's six fields.
    pub fn source_arn(self, arn: impl AsRef<str>) -> Result<Self> {
        let arn = arn.as_ref();
        check_name(NameKind::Arn, arn)?;
        let [.., account, _] = arn_fields(arn).unwrap_or_default();
        let this = self.with([("sourcearn", arn)]);
        if account.is_empty() { Ok(this) } else { this.source_account(account) }
    }

    /// The account that a service calls for, as `aws:SourceAccount` and `aws:SourceOwner`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] unless it is 12 digits.
    pub fn source_account(self, account: impl AsRef<str>) -> Result<Self> {
        let account = account.as_ref();
        check_name(NameKind::Account, account)?;
        Ok(self.with([("sourceaccount", account), ("sourceowner", account)]))
    }

    /// Sets a condition key that describes the caller, such as `aws:SourceIp`,
    /// `aws:PrincipalOrgID` or `aws:PrincipalTag/team`. `aws:SecureTransport` starts as true.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPolicy`] for a key that is not evaluated, or that comes from the call.
    pub fn context(self, key: impl AsRef<str>, value: impl ToString) -> Result<Self> {
        let key = key.as_ref();
        match Key::parse(key).map_err(invalid_policy)? {
            Key::Caller(name) => Ok(self.with([(&*name, &*value.to_string())])),
            _ => Err(invalid_policy(format_args!(
                "the key {key:?} comes from the call, and cannot be set"
            ))),
        }
    }

    pub(crate) fn administrator(account: &str) -> Self {
        let arn = format!("arn:aws:iam::{account}:user/admin");
        let user = Self::identity(account, arn.clone(), arn, "User").with([("username", "admin")]);
        Self { is_administrator: true, ..user }
    }

    /// SNS, delivering for one of `account`'s topics.
    pub(crate) fn topic(arn: &str, account: &str) -> Self {
        let source = [("sourcearn", arn), ("sourceaccount", account), ("sourceowner", account)];
        Self::of_service("sns.amazonaws.com").with(source)
    }

    pub(crate) fn caller(&self) -> &str {
        &self.caller
    }

    pub(crate) fn belongs_to(&self, account: &str) -> bool {
        self.account.as_deref() == Some(account)
    }

    fn new(caller: String) -> Self {
        let (alias, account, is_administrator, policies, context) = Default::default();
        Self { caller, alias, account, is_administrator, policies, context }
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

    fn with<const N: usize>(mut self, keys: [(&str, &str); N]) -> Self {
        self.context.extend(keys.map(|(key, value)| (key.into(), value.into())));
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
