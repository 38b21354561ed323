# Health checks for Argo CD, as a patch for its ConfigMap. See docs/guides/gitops.md.
#
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file deploy/argocd/health.yaml
#
# The scripts use no Lua library, since Argo CD hides most of them by default.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.valkeeper.dev_Valkey: &instance |
    local status = obj.status or {}
    if obj.metadata.deletionTimestamp then
      return {status = "Progressing", message = "being deleted"}
    end
    if (status.observedGeneration or -1) < obj.metadata.generation then
      return {status = "Progressing", message = "the operator has not seen this spec yet"}
    end
    local holds, isScheduled = {}, false
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
      isScheduled = isScheduled or condition.reason == "Scheduled"
    end
    local state = (status.source or {}).state
    local follows = state == "Copying" or state == "Following" or state == "Disconnected"
    local takesNoWritesByDesign = follows or state == "Superseded"
    local cuttingOver = follows and ((obj.spec or {}).source or {}).cutover
    local health = "Progressing"
    -- Degraded fails a sync, so it is not used for a repair during which every shard takes writes.
    if holds.Stalled or (status.phase == "Degraded" and not holds.Available and not takesNoWritesByDesign) then
      health = "Degraded"
    elseif status.phase == "Stopped" or (obj.spec or {}).paused or isScheduled then
      health = "Suspended"
    elseif holds.Ready and not cuttingOver then
      health = "Healthy"
    end
    return {status = health, message = status.message}

  resource.customizations.health.valkeeper.dev_ValkeySentinel: *instance

  resource.customizations.health.valkeeper.dev_ValkeyUser: |
    local status = obj.status or {}
    if obj.metadata.deletionTimestamp then
      return {status = "Progressing", message = "being deleted"}
    end
    if (status.observedGeneration or -1) < obj.metadata.generation then
      return {status = "Progressing", message = "the operator has not seen this spec yet"}
    end
    local byPhase = {Ready = "Healthy", Failed = "Degraded"}
    return {status = byPhase[status.phase] or "Progressing", message = status.message}

  resource.customizations.health.valkeeper.dev_ValkeyBackup: |
    local status = obj.status or {}
    if obj.metadata.deletionTimestamp then
      return {status = "Progressing", message = "being deleted"}
    end
    -- A backup runs once, so it has no observedGeneration.
    if not status.phase then
      return {status = "Progressing", message = "the operator has not seen this spec yet"}
    end
    local byPhase = {Completed = "Healthy", Failed = "Degraded"}
    return {status = byPhase[status.phase] or "Progressing", message = status.message}
