package v1alpha1

// Labels on the objects that an instance makes.
const (
	LabelInstance = "valkeeper.dev/instance"
	LabelShard    = "valkeeper.dev/shard"
	LabelRole     = "valkeeper.dev/role"
	// LabelScheduledBy on a ValkeyBackup is the UID of the instance whose schedule made it, and may prune it.
	LabelScheduledBy = "valkeeper.dev/scheduled-by"
	LabelComponent   = "app.kubernetes.io/component"
	LabelManagedBy   = "app.kubernetes.io/managed-by"

	// ManagedBy is the value of LabelManagedBy.
	ManagedBy = "valkeeper"
	// ComponentServer, ComponentSentinel, ComponentBackup and ComponentFollower are the values of LabelComponent on pods.
	ComponentServer   = "server"
	ComponentSentinel = "sentinel"
	ComponentBackup   = "backup"
	ComponentFollower = "follower"
)

// AnnotationRefusedPromotion on an Event names the pod whose request for the primary role the operator has refused.
const AnnotationRefusedPromotion = "valkeeper.dev/refused-promotion"

// Annotations that users set to ask for something.
const (
	// AnnotationAcceptDataLoss on a Valkey names a shard that should stop waiting for a lost copy.
	AnnotationAcceptDataLoss = "valkeeper.dev/accept-data-loss"
	// AnnotationConfirm on a Valkey answers a question that its status asks about a source. The status gives the value,
	// which answers no other question.
	AnnotationConfirm = "valkeeper.dev/confirm"
	// AnnotationPromote on a member pod, set to "true", hands it the primary role.
	AnnotationPromote = "valkeeper.dev/promote"
	// AnnotationRotateInternalPasswords on a Valkey rotates the internal passwords whenever its value changes.
	AnnotationRotateInternalPasswords = "valkeeper.dev/rotate-internal-passwords" // A name, not a credential.
)

// Finalizer is the one finalizer that Valkeeper puts on instances, users, users' Secrets and backups.
const Finalizer = "valkeeper.dev/finalizer"

// Condition types. Reconciling and Stalled follow the kstatus convention.
const (
	ConditionReady       = "Ready"
	ConditionAvailable   = "Available"
	ConditionReconciling = "Reconciling"
	ConditionStalled     = "Stalled"
	// ConditionNodesVisible is there, and false, only under an operator that may not read Nodes.
	ConditionNodesVisible = "NodesVisible"
	// ConditionRestoreSkipped is there, and true, only while an instance ignores spec.restoreFrom.
	ConditionRestoreSkipped = "RestoreSkipped"
	// ConditionRulesNeedReview is there, and true, only while a user's rules are unlikely to be what was meant.
	ConditionRulesNeedReview = "RulesNeedReview"
)

// ReasonScheduled is that of a Ready condition which is false only until a set time: when the maintenance window opens, or
// when clients have had their time to trust a new CA.
const ReasonScheduled = "Scheduled"

// Reasons of the Stalled condition: what a person has to put right.
const (
	ReasonInvalidSpec    = "InvalidSpec"
	ReasonInvalidConfig  = "InvalidConfig"
	ReasonNameConflict   = "NameConflict"
	ReasonRefused        = "Refused"
	ReasonMemberFailed   = "MemberFailed"
	ReasonDowngrade      = "Downgrade"
	ReasonDataDoesNotFit = "DataDoesNotFit"
	ReasonWaitingForCopy = "WaitingForCopy"
	ReasonVolumeResize   = "VolumeResizeRefused"

	ReasonClusterIPMismatch  = "ClusterIPMismatch"
	ReasonInvalidCertificate = "InvalidCertificate"
	ReasonUnsupported        = "Unsupported"
	ReasonSentinelMissing    = "SentinelMissing"
	ReasonRestoreFailed      = "RestoreFailed"

	ReasonRetainedData   = "RetainedData"
	ReasonNodeLost       = "NodeLost"
	ReasonSyncFailed     = "SyncFailed"
	ReasonHandoverFailed = "HandoverFailed"
	ReasonNoProgress     = "NoProgress"
	ReasonKeyTooBig      = "KeyTooBig"

	ReasonSourceRefused   = "SourceRefused"
	ReasonSourceChanged   = "SourceChanged"
	ReasonInstanceHasData = "InstanceHasData"
	ReasonCutoverBlocked  = "CutoverBlocked"
)

// Reasons of a ValkeyUser's Ready condition.
const (
	ReasonInstanceMissing  = "InstanceMissing"
	ReasonInstanceNotReady = "InstanceNotReady"
	ReasonSecretMissing    = "SecretMissing"
	ReasonInvalidPassword  = "InvalidPassword"
	ReasonInvalidRules     = "InvalidRules"
	ReasonUsernameTaken    = "UsernameTaken"
	ReasonApplying         = "Applying"
	ReasonTooManyUsers     = "TooManyUsers"
)

// Reasons of a ValkeyUser's RulesNeedReview condition, and of its Event.
const (
	ReasonNoKeys           = "NoKeys"
	ReasonFlushesOtherKeys = "FlushesOtherKeys"
)

// Reasons of the Events that are worth an alert or a search.
const (
	EventFailover           = "Failover"
	EventHandover           = "Handover"
	EventDataLost           = "DataLost"
	EventClaimDeleted       = "ClaimDeleted"
	EventRiskyConfig        = "RiskyConfig"
	EventTrailingNewline    = "TrailingNewline"
	EventSecretHeld         = "SecretHeld"
	EventAccountLeft        = "AccountLeft"
	EventRestoreSkipped     = "RestoreSkipped"
	EventBackupLeft         = "BackupLeftInBucket"
	EventDriftReverted      = "DriftReverted"
	EventServerBusy         = "ServerBusy"
	EventMemoryPressure     = "MemoryPressure"
	EventMemoryLimitLowered = "MemoryLimitLowered"
	EventRiskyVersion       = "RiskyVersion"
	EventCopyingSource      = "CopyingSource"
	EventFollowing          = "Following"
	EventCutOver            = "CutOver"
	EventSuperseded         = "Superseded"
	EventLeftOut            = "LeftOut"
	EventAutoscaled         = "Autoscaled"
	EventAutoscalingLimit   = "AutoscalingLimit"
	EventChanging           = "Changing"
	EventChanged            = "Changed"
)
