//! Muster's plain types: jobs, steps, nodes, requests, host lists and configuration.
//!
//! This crate is internal to Muster and has no stable interface. The serialised names of its types are another
//! matter: they are stored on disk and sent between hosts, so a field may be added with a default but never renamed.

mod account_tree;
mod array;
mod audit;
mod billing;
mod binding;
mod budget;
mod capability;
mod change;
mod config;
mod constraint;
mod container;
mod dependency;
mod durable;
mod event;
mod fault;
mod gpus;
mod health;
pub mod hostlist;
mod ids;
mod index_set;
mod interner;
mod job;
mod licence;
mod limits;
mod locality;
mod node;
mod node_config;
mod outage;
mod partition;
mod payload;
mod portal;
mod power;
mod principal;
mod priority;
mod privacy;
mod query;
mod recovery;
mod recurrence;
mod refusal;
mod replay;
mod request;
mod reservation;
mod resources;
mod retry;
mod run;
mod service;
mod shortage;
mod state;
mod statistics;
mod step;
mod switches;
mod task_summary;
mod terms;
mod time;
mod trigger;
mod usage;

pub use account_tree::{Account, AccountTree, Association, Preemption, Qos, QosChoice, QosFlag, ROOT, Shares, User};
pub use array::ArrayRequest;
pub use audit::{AuditEntry, Audited};
pub use billing::{BillingRule, BillingWeights, Decimal};
pub use binding::{Bindings, Bound, CpuBinding, GpuBinding, MemoryBinding};
pub use budget::{Budget, CarriedUsage, Figures, Reading, ResetPeriod, Spender, Spending, UsageConfig, UsageRow};
pub use capability::Capability;
pub use change::Change;
pub use config::{
    AGENT_PORT, BadConfig, Config, SERVER_PORT, USUAL_MAX_JOBS_PER_USER, USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS,
    is_pattern,
};
pub use constraint::{Constraint, FeatureTest};
pub use container::{Container, Image, Mount, USUAL_IMAGE_CACHE_GB};
pub use dependency::{Awaited, Condition, ConditionState, Dependency, DependencyTarget, DependencyType, PastJob};
pub use durable::{Backup, Changes, Fact, Snapshot, StoreLocation, UNRECORDED_END};
pub use event::{Event, EventRecord};
pub use fault::{Fault, FaultKind, NodeFault, THE_SERVER};
pub use gpus::{GpuRequest, Gpus, GpusPer, MAX_GPUS_PER_NODE, MAX_SHARDED_GPUS, SHARDS, gpus_of_kind};
pub use health::{Equipment, HealthCheck, HealthConfig, HealthReport, NodeLoad};
pub use hostlist::{Hosts, is_host_name};
pub use ids::{DEFAULT_QOS, IdempotencyKey, Identity, JobId, JobRef, Role, StepId, StepKey};
pub use index_set::IndexSet;
pub use interner::{InternSet, Interner};
pub use job::{
    Accrual, ArrayMembership, Component, EffectiveLimits, FaultHistory, Hold, HoldCause, Job, Outcome, PendingReason,
    Phase, Recovery,
};
pub use licence::{ExternalLicenceUse, Licence, LicenceReading};
pub use limits::{LimitHolder, LimitScope, LimitViolation, Limits};
pub use locality::{CpuAllocator, Locality, SocketOrder};
pub use node::{
    AWAITS_ALLOCATION, ClusterView, Enforced, FabricPort, FoundGpu, Grant, Hardware, Inventory, NodeChange, NodeReason,
    NodeRecord, NodeRegistration, NodeView, Topology, Unenforced,
};
pub use node_config::{MAX_RESOURCES_PER_NODE, NodeConfig};
pub use outage::{Outage, OutageKind};
pub use partition::{
    Barrier, CAP_SLOTS, MAX_JOBS_PER_CPU, PartitionChange, PartitionConfig, PartitionOrigin, PartitionRecord,
    PartitionRules, PartitionState, PartitionView, cap_slots,
};
pub use payload::{
    Digest, Environment, Input, MAX_ENVIRONMENT_BYTES, MAX_SCRIPT_BYTES, Output, ProcessContext, Script, StoredScript,
    TaskProgram, Tasks, WindowSize,
};
pub use portal::{OidcConfig, Origin, PortalConfig};
pub use power::{NextState, Power, PowerConfig, Reboot, RebootRequest, Urgency};
pub use principal::Principal;
pub use priority::{
    Charge, Estimate, Factors, FairShare, JobPriority, PriorityConfig, PriorityPolicy, RuntimeHistory, Weights,
};
pub use privacy::{Private, Rights};
pub use query::{Action, ActionCursor, ActionResult, Filter, HistoryQuery, SignalTarget};
pub use recovery::{HangWatch, Lapse, RecoveryConfig};
pub use recurrence::Recurrence;
pub use refusal::{Refusal, StepUnsatisfiable, Unsatisfiable};
pub use replay::{Attempt, Replay, replay};
pub use request::{
    Distribution, FilterNotes, JobRequest, JobSettings, MailRequest, MailType, Memory, NodeCount, Shape, StepRequest,
    Submission, Waivers, WarningSignal,
};
pub use reservation::{Reservation, ReservationChange};
pub use resources::{ResourceVector, Tres};
pub use retry::Retry;
pub use run::{CpuTenure, Hook, HookProgress, NodeAllocation, PreemptionNotice, Run};
pub use service::{DrainCause, ServiceEvent};
pub use shortage::Shortage;
pub use state::JobState;
pub use statistics::{Statistics, Timing};
pub use step::{Control, Exit, Reach, Step, StepNode, StepReport, StopMode, StopReason, WaitingStep, spread};
pub use switches::{Switch, SwitchConfig, SwitchLimit, SwitchTree, USUAL_SWITCH_WAIT_SECONDS};
pub use task_summary::TaskSummary;
pub use terms::Terms;
pub use time::{BadTimeLimit, ClockTime, TimeLimit, Timestamp, WrittenTime};
pub use trigger::{Trigger, TriggerEvent, TriggerFilter};
pub use usage::{Average, CpuTime, GpuUsage, Sample, Series, TaskTotal, Usage};
