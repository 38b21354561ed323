package membercore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// dropLimit bounds the deletion of keys that are another shard's.
const dropLimit = 10 * time.Minute

// Upload is a step in the upload of a snapshot from a restore's Job.
type Upload struct {
	Step UploadStep
	Load protocol.Load
}

// UploadStep is how far an upload has come.
type UploadStep int

// The steps of an upload.
const (
	// UploadBegins asks whether the member waits for the snapshot.
	UploadBegins UploadStep = iota
	// UploadReadable starts the server on volume.IncomingFile, which may be a pipe. It is answered once the upload is over, and
	// the server has loaded the snapshot or has refused it.
	UploadReadable
	// UploadEnded says that the whole snapshot has come and has passed the Job's checks. Until then nothing that is loaded counts.
	UploadEnded
	UploadFailed
)

// restoreRestarted reports whether the member is part of an attempt that has been given up.
func (m *member) restoreRestarted() bool {
	return m.bundle.Restore != nil && volume.Record{Restore: m.restore.Attempt, Term: m.copy.Term}.IsOfEarlierAttempt(m.bundle.Restore)
}

// withoutOtherAttempts takes peers that still hold an earlier attempt's data for silent, so that none is copied from.
func withoutOtherAttempts(peers shard, own int64) shard {
	for i, peer := range peers {
		if peer.Report != nil && own != 0 && peer.Report.Restore.Attempt != 0 && peer.Report.Restore.Attempt != own {
			peers[i].Report = nil
		}
	}
	return peers
}

func (p *process) setLoad(load protocol.LoadState) {
	p.reportIsStale = p.reportIsStale || p.restore.Load != load
	p.restore.Load = load
}

func (p *process) acceptUpload(request UploadRequest) {
	switch request.Body.Step {
	case UploadBegins:
		if p.restore != (protocol.RestoreReport{Attempt: request.Body.Load.Attempt, Load: protocol.AwaitingLoad}) {
			request.Answer(&p.out, struct{}{}, errors.New("the member is not waiting for a snapshot of this restore"))
			return
		}
		p.setLoad(protocol.Loading)
		p.uploadIsOver = false
	case UploadEnded:
		p.uploadIsOver = true
	case UploadFailed:
		p.uploadIsOver = true
		if p.upload == nil {
			p.setLoad(protocol.AwaitingLoad)
		} else {
			p.failure.Problem = "its upload broke off"
			p.out.Emit(Send{Signal: Kill})
		}
	case UploadReadable:
		if p.stage == unstarted && p.restore.Load == protocol.Loading {
			p.upload = &request
			return
		}
		request.Answer(&p.out, struct{}{}, errors.New("the member no longer waits for a snapshot"))
		return
	}
	request.Answer(&p.out, struct{}{}, nil)
}

// startOrAwaitSnapshot starts the server: at once, or for a restore's loader on the snapshot that it is sent.
func (p *process) startOrAwaitSnapshot() effect.Task {
	restore := p.bundle.Restore
	isLoader := restore != nil && p.copy.Term == 0 && slices.Contains(restore.Loaders, p.Name)
	switch {
	case !p.listed():
	case p.upload != nil:
		p.out.Info("loading the snapshot")
		record := volume.Record{Instance: p.bundle.Instance, Shard: p.self.Shard, Version: p.Version, Restore: p.upload.Body.Load.Attempt}
		return p.start(p.changeVolume(func(v *volume.Volume) error { return v.AdoptIncoming(record) }))
	case !isLoader:
		p.setLoad("")
		return p.start(p.checkFiles())
	case p.restore.Load == "":
		p.setLoad(protocol.AwaitingLoad)
	}
	return nil
}

// finishUpload gives a cluster node the rest of its shard's slots. The server has taken those that it found keys for.
func (p *process) finishUpload() effect.Task {
	takeSlots := effect.Decide(func() effect.Task {
		if p.server.cluster == nil {
			return effect.Nothing
		}
		owned, wanted := p.server.cluster.Self.Slots, p.upload.Body.Load.Slots
		return effect.InOrder(p.dropForeignSlots(), p.beginCluster(wanted.Without(owned)), p.poll)
	})
	persistent := p.bundle.Persistent
	settleSnapshot := p.changeVolume(func(v *volume.Volume) error {
		if persistent {
			return v.KeepReceived()
		}
		v.Discard(volume.SnapshotFile) // Nothing starts from it.
		return nil
	})
	return func(done func(error)) {
		effect.InOrder(p.poll, takeSlots, settleSnapshot)(func(err error) {
			switch {
			case p.failure.Problem != "":
				p.stage = terminating // The exit leads to refuseUpload.
				p.out.Emit(Send{Signal: Kill})
			case err != nil:
				p.answerUpload(err)
				p.end(err)(done)
				return
			default:
				p.setLoad(protocol.Loaded)
				p.answerUpload(nil)
			}
			done(nil)
		})
	}
}

// dropForeignSlots is for the snapshot of a replica that missed a move of slots and was then promoted. No client saw those
// keys, and the owner's are the ones that count.
func (p *process) dropForeignSlots() effect.Task {
	foreign := p.server.cluster.Self.Slots.Without(p.upload.Body.Load.Slots)
	if len(foreign) == 0 {
		return effect.Nothing
	}
	p.out.Warn("dropping stale keys of slots that the manifest gives to other shards", zap.Stringer("slots", foreign))
	return func(done func(error)) {
		p.commandWithin(dropLimit, with(Server.DropSlots, foreign))(func(err error) {
			if err != nil {
				p.failure.Problem = fmt.Sprintf("its keys in %d slot(s) that the manifest gives to other shards cannot be dropped: %v", foreign.Count(), err)
			}
			done(err)
		})
	}
}

// refuseUpload empties the volume again, and the member waits for another snapshot.
func (p *process) refuseUpload(problem string) effect.Task {
	p.out.Emit(effect.Log{Level: zap.ErrorLevel, Message: "the server refuses the snapshot", Fields: []zap.Field{zap.String("problem", problem)}})
	attempt := p.upload.Body.Load.Attempt
	return func(done func(error)) {
		p.changeVolume(func(v *volume.Volume) error { return v.Wipe(attempt) })(func(err error) {
			if err != nil {
				p.answerUpload(err)
				p.end(err)(done)
				return
			}
			p.stage, p.failure, p.copy = unstarted, StartFailure{}, protocol.Copy{}
			p.server.state, p.server.booted = protocol.Starting, false
			p.setLoad(protocol.AwaitingLoad)
			p.answerUpload(protocol.Refuse("%s", problem))
			done(nil)
		})
	}
}

func (p *process) answerUpload(err error) {
	p.publish()
	p.upload.Answer(&p.out, struct{}{}, err)
	p.upload = nil
}
