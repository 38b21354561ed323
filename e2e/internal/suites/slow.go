// Package suites divides the end-to-end tests between `make e2e` and `make e2e-slow`.
//
// The default run has a budget of about eight minutes on two cores. It keeps each feature on one architecture, and
// leaves combinations of faults and architectures to the simulator and to the slow run.
package suites

import (
	"regexp"
	"strings"
)

// slow lists the tests and subtests that the default run leaves out. The slow run has exactly these, so a listed step
// of a series must neither depend on the unlisted steps nor be needed by them.
var slow = []string{
	// The same test runs by default on another architecture.
	"TestBusyPrimaryKeepsItsRole/failover",
	"TestBusyPrimaryKeepsItsRole/cluster",
	"TestForm/one pod",
	"TestForm/replica",
	"TestForm/failover with storage",
	"TestForm/cluster with storage",
	"TestHandoverFailsNoRequest/failover of three",
	"TestHandoverFailsNoRequest/Valkey 8 with TLS",
	"TestLiveChanges/replica",
	"TestLiveChanges/cluster",
	"TestPrimaryFails/memory",
	"TestPrimaryFails/storage/failover",
	"TestPrimaryFails/storage/cluster",
	"TestStorageComesAndGoes/cluster",
	"TestStorageComesAndGoes/failover",
	"TestStorageComesAndGoes/replica",
	"TestTLSComesAndGoes/cluster",
	"TestTLSComesAndGoes/replica",
	"TestTLSIssuedByOperator/cluster",
	"TestUpgrade/failover",
	"TestUpgrade/cluster",
	"TestUserLifecycle/replica",
	"TestUserLifecycle/failover",

	// The other steps of these tests run by default.
	"TestBadSpecHurtsNothing/image",
	"TestLeaderIsLost/with its node",
	"TestNodeFaults/cut off from the API server",
	"TestNodeFaults/cut off from the operator",
	"TestNodeFaults/powered off and on",
	"TestNodeFaults/never returns",
	"TestNodeFaults/drained",
	"TestPlugin/restart",
	"TestReshard/back again midway, with a failover",
	"TestRestoreOfFile/of Valkey, into failover",

	// Further cases of features that the default run covers.
	"TestAutoscalerTakesTheNodeOfTheOnlyCopy",
	"TestAutoscalingIntoAQuota",
	"TestAutoscalingLeavesAFullCacheAlone",
	"TestBackupOfOneShard",
	"TestClassThatCannotGrow",
	"TestClusterLosesSeveralMembers",
	"TestCommonMetadataAndHeadlessServices",
	"TestConversionToClusterAndBack",
	"TestCorrectedCommonLabelLetsAFailoverThrough",
	"TestDataOutlivesPods",
	"TestEditedEqualsCreated",
	"TestEveryPodRestartsAtOnce",
	"TestExternalTrafficPolicy",
	"TestHandoverStrandsNoConnection",
	"TestHeadlessServicesLeaveAQuotaToTheMembers",
	"TestHealthyRollNeverReadsAsNoMemberReady",
	"TestHorizontalPodAutoscaler",
	"TestImageThatCannotBePulled",
	"TestMemoryCutIsHeld",
	"TestModulesOfTheImage",
	"TestNamespaceGoesAfterCrash",
	"TestNamespaceWithSharedSentinelsGoes",
	"TestNewMembersWaitWhileClientsLearnOfACA",
	"TestNodeThatCallsItselfKeepsItsClientAddress",
	"TestNodeThatTakesAReplicaForAPrimaryIsPutRight",
	"TestOldClusterCannotUseNodePorts",
	"TestOnlyMemberKeepsItsDataThroughRolls",
	"TestOnlyMemberOnAVolume",
	"TestOperatorFlagsForImagesAndNodes",
	"TestOperatorOutlastsAnAPIOutage",
	"TestPaused",
	"TestPluginConvertsConfigFiles",
	"TestQuotaAndLimitRange",
	"TestReplicaThatFellBehindDoesNotReplaceADeletedPrimary",
	"TestRestoreOfDamagedBackup",
	"TestRestoreOfRedis8",
	"TestRestoreOfRedisCluster",
	"TestRestoreWithoutAPipe",
	"TestRolesChange",
	"TestSentinelsAreLost",
	"TestServiceFollowsAFailoverWithoutTheOperator",
	"TestServiceIsLeftAloneWhileNoLabelCanMove",
	"TestServiceThatNamesAPodLeavesOutItsReplacement",
	"TestServiceTypes",
	"TestSharedSentinelsHaveOneGroupOfEachName",
	"TestSourceNeverReplacesOwnData",
	"TestSourceThatCannotBeHeld",
	"TestSourceWithWhatTheInstanceCannotHold",
	"TestStandbyOutlivesItsSource",
	"TestStorageChangeThatCannotWork",
	"TestUnschedulableMember",
	"TestUserRules",
	"TestVolumeThatCannotBind",
}

// slowPattern matches the slow tests. The default run passes it to -skip, and the slow run to -run.
func slowPattern() string { return pattern(slow) }

func pattern(tests []string) string {
	var alternatives []string
	for _, test := range tests {
		alternatives = append(alternatives, "^"+strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^")+"$")
	}
	return strings.Join(alternatives, "|")
}
