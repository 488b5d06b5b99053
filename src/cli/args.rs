//! The client commands and their flags. No flag takes a secret, since arguments show in `ps` and in shell history.

use std::{path::PathBuf, time::Duration, time::SystemTime};

use chrono::{DateTime, NaiveDate, NaiveTime};
use clap::{
    ArgGroup, Args, Subcommand,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use strum::IntoEnumIterator;

use crate::{
    job::Kind,
    proto::{JobState, JobType, Priority},
    view::enum_values,
};

#[derive(Subcommand)]
pub enum Command {
    /// Send paperwork: a JSON file, several, or a folder of them. Safe to run again
    Submit {
        #[command(flatten)]
        options: Submission,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Have paperwork checked, and send nothing to the OPCO
    Validate {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show a job and its steps
    Status {
        job_id: String,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Follow a job until it ends
    Watch {
        job_id: String,
        /// Replay the job's earlier changes first
        #[arg(long)]
        from_start: bool,
        #[command(flatten)]
        retry: RetryOptions,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// List jobs, newest first
    Jobs {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Cancel a job, unless one of its calls is in flight or may have arrived
    Cancel {
        job_id: String,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Settle a job that failed with OUTCOME_UNKNOWN or waits for a look-up, once you have asked the OPCO
    Resolve {
        job_id: String,
        #[command(flatten)]
        options: ResolveOptions,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show a job's calls to the OPCO, and what people did to it
    History {
        job_id: String,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show what a job sent, with digests, even once the job has expired
    Receipt {
        job_id: String,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// List the configured OPCOs, and what each offers
    Opcos {
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// List the dossiers that the OPCO holds
    Dossiers {
        #[command(flatten)]
        filter: DossierFilter,
        #[command(flatten)]
        read: ReadOptions,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show a dossier and its instalments
    Dossier {
        /// Its numeroInterne, its numeroExterne or its DECA number
        numero: String,
        #[command(flatten)]
        read: ReadOptions,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// List the invoices that the OPCO holds
    Factures {
        #[command(flatten)]
        filter: FactureFilter,
        #[command(flatten)]
        read: ReadOptions,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// List, create, follow or delete feeds of events
    Feeds {
        #[command(subcommand)]
        action: Option<FeedAction>,
        #[command(flatten)]
        scope: FeedScope,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show, name or delete your tenant
    Tenant {
        #[command(subcommand)]
        action: Option<TenantAction>,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Remove what the relay keeps of one contract. The OPCO's records stay
    Erase {
        #[command(flatten)]
        contract: Erasure,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Move your jobs, hooks and polls to the CFA's new OPCO key
    ReplaceKey {
        /// A file that holds the new key [default: $OPCO_RELAY_CLIENT_NEW_API_KEY]
        #[arg(long, value_name = "FILE")]
        new_key_file: Option<PathBuf>,
        #[command(flatten)]
        caller: Box<Caller>,
    },
    /// Show each OPCO's queue, or pause or resume one (needs the admin token)
    Lanes {
        #[command(subcommand)]
        action: Option<LaneAction>,
        #[command(flatten)]
        operator: Operator,
    },
}

impl Command {
    pub(super) fn wants_json(&self) -> bool {
        match self {
            Self::Submit { caller, .. }
            | Self::Validate { caller, .. }
            | Self::Status { caller, .. }
            | Self::Watch { caller, .. }
            | Self::Jobs { caller, .. }
            | Self::Cancel { caller, .. }
            | Self::Resolve { caller, .. }
            | Self::History { caller, .. }
            | Self::Receipt { caller, .. }
            | Self::Opcos { caller }
            | Self::Dossiers { caller, .. }
            | Self::Dossier { caller, .. }
            | Self::Factures { caller, .. }
            | Self::Feeds { caller, .. }
            | Self::Tenant { caller, .. }
            | Self::Erase { caller, .. }
            | Self::ReplaceKey { caller, .. } => caller.common.json,
            Self::Lanes { operator, .. } => operator.common.json,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Caller {
    /// The relay's gRPC listener
    #[arg(long, global = true, env = "OPCO_RELAY_URL", default_value = "http://127.0.0.1:50051")]
    pub url: String,
    /// A file that holds the CFA's OPCO key [default: $OPCO_RELAY_API_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,
    /// A file that holds the caller token, where the relay asks for one [default: $OPCO_RELAY_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Operator {
    /// The relay's admin listener
    #[arg(long, global = true, env = "OPCO_RELAY_ADMIN_URL", default_value = "http://127.0.0.1:9090")]
    pub admin_url: String,
    /// A file that holds the admin token [default: $OPCO_RELAY_ADMIN_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Common {
    /// The PEM authority that signed the relay's certificate [default: the system's]
    #[arg(long, global = true, env = "OPCO_RELAY_CLIENT_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Your PEM certificate, for mutual TLS
    #[arg(long, global = true, env = "OPCO_RELAY_CLIENT_CERT_FILE", value_name = "FILE")]
    pub cert_file: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, global = true, env = "OPCO_RELAY_CLIENT_CERT_KEY_FILE", value_name = "FILE")]
    pub cert_key_file: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct RetryOptions {
    /// How long to keep trying while the relay is unreachable or busy
    #[arg(long, default_value = "1m", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub retry_for: Duration,
}

#[derive(Args)]
pub struct Sources {
    /// JSON files, or folders whose *.json files are all taken
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// What the files hold [default: read from their fields]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, value_parser = one_of(&WorkType::all()))]
    pub work: Option<WorkType>,
    /// The OPCO's id [default: the only one configured]
    #[arg(long, env = "OPCO_RELAY_CLIENT_OPCO", value_name = "ID")]
    pub opco: Option<String>,
    /// The PDF, JPEG or PNG to attach; for a composite, STEP=FILE as in facture=f.pdf
    /// [default: NAME.pdf or NAME.STEP.pdf beside NAME.json]
    #[arg(long = "file", value_name = "[STEP=]FILE")]
    pub files: Vec<String>,
}

#[derive(Args)]
pub struct Submission {
    #[command(flatten)]
    pub sources: Sources,
    /// Follow the jobs until they end
    #[arg(long)]
    pub wait: bool,
    #[arg(long, default_value = "high", ignore_case = true, value_parser = one_of(enum_values::<Priority>()))]
    pub priority: Priority,
    /// Names the job [default: a digest of the content]
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    pub idempotency_key: Option<String>,
    /// Your own id for the contract, by which its jobs are listed and erased
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub reference: Option<String>,
    /// A failed or cancelled job whose completed steps this one takes over
    #[arg(long, value_name = "JOB_ID")]
    pub resumes: Option<String>,
    /// Send the paperwork even if the OPCO holds it already
    #[arg(long)]
    pub allow_duplicate: bool,
    #[command(flatten)]
    pub retry: RetryOptions,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum WorkType {
    #[strum(transparent)]
    Single(Kind),
    #[strum(to_string = "composite")]
    Composite,
}

impl WorkType {
    pub fn all() -> Vec<Self> {
        Kind::iter().map(Self::Single).chain([Self::Composite]).collect()
    }
}

#[derive(Args)]
pub struct Filter {
    #[arg(long, visible_alias = "state", ignore_case = true, value_parser = one_of(enum_values::<JobState>()))]
    pub status: Option<JobState>,
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, value_parser = one_of(enum_values::<JobType>()))]
    pub job_type: Option<JobType>,
    /// Only this OPCO's jobs [default: those of all]
    #[arg(long, value_name = "ID")]
    pub opco: Option<String>,
    /// The whole reference that they were submitted with
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub reference: Option<String>,
    /// The start of a job's id
    #[arg(long, value_name = "HEX")]
    pub id_prefix: Option<String>,
    /// Such as OUTCOME_UNKNOWN
    #[arg(long, value_name = "CODE")]
    pub error_code: Option<String>,
    /// Created at or after: an age (2h), a UTC day (2026-09-01) or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = point_in_time)]
    pub since: Option<SystemTime>,
    /// Created before, written like --since
    #[arg(long, value_name = "TIME", value_parser = point_in_time)]
    pub before: Option<SystemTime>,
    /// The most jobs to list
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Count the jobs by OPCO and status, and list none
    #[arg(long, conflicts_with = "limit")]
    pub count: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("resolution").required(true))]
pub struct ResolveOptions {
    /// The OPCO has it: record its numbers and carry on
    #[arg(long, group = "resolution")]
    pub arrived: bool,
    /// The OPCO does not have it: send it again
    #[arg(long, group = "resolution")]
    pub resend: bool,
    /// The OPCO does not have it, and is not to get it: cancel the job
    #[arg(long, group = "resolution")]
    pub abandon: bool,
    /// Why; it is kept with the job
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    /// The revision that `status` showed; refused if the job has changed since. Needed to resend a second time
    #[arg(long, value_name = "N")]
    pub revision: Option<u32>,
    /// The dossier's numeroInterne
    #[arg(long, conflicts_with_all = ["resend", "abandon"], value_name = "NUMBER")]
    pub numero_interne: Option<String>,
    /// The dossier's numeroExterne
    #[arg(long, conflicts_with_all = ["resend", "abandon"], value_name = "NUMBER")]
    pub numero_externe: Option<String>,
    /// The facture's numeroInterneFacture
    #[arg(long, conflicts_with_all = ["resend", "abandon"], value_name = "NUMBER")]
    pub numero_interne_facture: Option<String>,
}

#[derive(Args)]
pub struct ReadOptions {
    /// The OPCO's id [default: the only one configured]
    #[arg(long, env = "OPCO_RELAY_CLIENT_OPCO", value_name = "ID")]
    pub opco: Option<String>,
    /// Ask the OPCO, even if it answered in the last 30 s
    #[arg(long)]
    pub no_cache: bool,
    #[command(flatten)]
    pub retry: RetryOptions,
}

#[derive(Args)]
pub struct DossierFilter {
    /// Only those in this state, such as ENGAGE
    #[arg(long)]
    pub etat: Option<String>,
    /// Read each one whole, with its cerfa and instalments
    #[arg(long, requires = "json")]
    pub full: bool,
}

#[derive(Args)]
pub struct FactureFilter {
    /// Only those that bill the dossier with this numeroInterne
    #[arg(long, value_name = "NUMBER")]
    pub dossier: Option<String>,
    /// Only those to which the CFA gave this number
    #[arg(long, value_name = "NUMBER")]
    pub numero: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct FeedScope {
    /// Work on the feeds that follow all tenants, with their token in place of an OPCO key
    #[arg(long, global = true)]
    pub all_tenants: bool,
    /// A file that holds that token [default: $OPCO_RELAY_ALL_TENANTS_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub all_tenants_token_file: Option<PathBuf>,
}

impl FeedScope {
    pub(super) fn is_all_tenants(&self) -> bool {
        self.all_tenants || self.all_tenants_token_file.is_some()
    }
}

#[derive(Subcommand)]
pub enum FeedAction {
    /// Show every feed (the default)
    List,
    /// Start keeping events
    Create {
        /// Such as job.failed or dossier.etat_changed
        #[arg(value_name = "EVENT", default_value = "*")]
        events: Vec<String>,
        /// Leave the cerfa, which names the apprentice, out of the events
        #[arg(long)]
        omit_cerfa: bool,
    },
    /// Print a feed's events, oldest first, then each new one
    Follow(Following),
    /// Delete a feed and its events
    Delete {
        feed_id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Following {
    pub feed_id: String,
    /// Start after the event with this cursor [default: at the oldest that is kept]
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<String>,
    /// Keep the cursor in this file, and go on from there at the next run
    #[arg(long, value_name = "FILE")]
    pub cursor_file: Option<PathBuf>,
    /// End when there is no further event
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub retry: RetryOptions,
}

#[derive(Subcommand)]
pub enum TenantAction {
    /// Show its id and name (the default)
    Show,
    /// Give it the name that operators see; an empty one removes it
    Name { name: String },
    /// Remove all that the relay keeps of it. The OPCO's records stay
    Delete {
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("contract").required(true))]
pub struct Erasure {
    /// The reference that its jobs were submitted with
    #[arg(long, group = "contract", value_name = "TEXT")]
    pub reference: Option<String>,
    /// Its dossier's numeroInterne
    #[arg(long, group = "contract", value_name = "NUMBER")]
    pub numero_interne: Option<String>,
    /// Look at this OPCO only [default: at all]
    #[arg(long, value_name = "ID")]
    pub opco: Option<String>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Subcommand)]
pub enum LaneAction {
    /// Show every lane (the default)
    List,
    /// Start no more calls to an OPCO; jobs are still accepted
    Pause { opco_id: String },
    /// End an operator's pause. A lane that is held for another reason is probed at once
    Resume { opco_id: String },
}

/// Reads one of `values` by its name, and lists the names in help and completions.
fn one_of<T: Copy + Into<&'static str> + Send + Sync + 'static>(
    values: &[T],
) -> impl TypedValueParser<Value = T> + use<T> {
    let values = values.to_vec();
    PossibleValuesParser::new(values.iter().map(|&value| value.into())).try_map(move |typed| {
        let found = values.iter().find(|&&value| value.into().eq_ignore_ascii_case(&typed));
        found.copied().ok_or("not a listed value")
    })
}

fn point_in_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = DateTime::parse_from_rfc3339(text).ok().map(SystemTime::from);
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().into());
    let age = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    time.or_else(day)
        .or_else(age)
        .ok_or("expected something like 2h, 2026-09-01 or 2026-09-01T08:00:00+02:00")
}
