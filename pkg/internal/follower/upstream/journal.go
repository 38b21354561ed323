package upstream

import (
	"errors"
	"os"
	"sync"
)

const (
	segmentSize = 8 << 20
	// journalTail is kept behind what has been applied, for a replica that takes over and lacks the last writes.
	journalTail = 32 << 20
	journalCap  = 4 << 30
)

var (
	errJournalFull = errors.New("the follower is too far behind to take more of the source's writes")
	errReleased    = errors.New("the journal no longer has those writes")
)

// journal keeps one shard's stream on disk. So a slow or absent target costs the source no memory, and does not outlast
// its backlog. It does not outlast the process.
type journal struct {
	dir string

	mu sync.Mutex
	// segments start at the offset first. All but the last are full.
	segments   []*os.File
	first, end int64
	// grown is closed at the next write.
	grown chan struct{}
}

func newJournal(dir string, offset int64) *journal {
	return &journal{dir: dir, first: offset, end: offset, grown: make(chan struct{})}
}

// scratchFile returns a file that vanishes when it is closed, or when the process ends.
func scratchFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

func (j *journal) bounds() (first, end int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.first, j.end
}

func (j *journal) Write(p []byte) (written int, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.end-j.first > journalCap {
		return 0, errJournalFull
	}
	close(j.grown)
	j.grown = make(chan struct{})
	for written < len(p) && err == nil {
		index, at := j.locate(j.end)
		if index == len(j.segments) {
			file, err := scratchFile(j.dir)
			if err != nil {
				return written, err
			}
			j.segments = append(j.segments, file)
		}
		var n int
		n, err = j.segments[index].WriteAt(p[written:min(len(p), written+int(segmentSize-at))], at)
		written, j.end = written+n, j.end+int64(n)
	}
	return written, err
}

func (j *journal) locate(offset int64) (segment int, at int64) {
	return int((offset - j.first) / segmentSize), (offset - j.first) % segmentSize
}

// read returns what there is at an offset. If that is nothing, it returns a channel that is closed when there may be more.
func (j *journal) read(p []byte, offset int64) (int, <-chan struct{}, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if offset < j.first {
		return 0, nil, errReleased
	} else if offset >= j.end {
		return 0, j.grown, nil
	}
	index, at := j.locate(offset)
	n, err := j.segments[index].ReadAt(p[:min(int64(len(p)), segmentSize-at, j.end-offset)], at)
	return n, nil, err
}

// release frees what lies well before an offset.
func (j *journal) release(offset int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.first+segmentSize+journalTail <= min(offset, j.end) {
		_ = j.segments[0].Close() // Its content is no longer wanted.
		j.segments, j.first = j.segments[1:], j.first+segmentSize
	}
}

func (j *journal) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, file := range j.segments {
		_ = file.Close()
	}
	j.segments, j.first = nil, j.end
}
