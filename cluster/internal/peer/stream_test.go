package peer

import (
	"bytes"
	"errors"
	"net"
	"testing"
)

func TestFramesOfAnySizeArriveInOrder(t *testing.T) {
	near, far := net.Pipe()
	sender, receiver := newConn(near), newConn(far)
	defer sender.Close()
	defer receiver.Close()
	sizes := []int{0, 10, 3 * streamBufferBytes, streamBufferBytes - 20, 0, 0, 0, streamBufferBytes / 2, streamBufferBytes / 2, 1}
	payload := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, sizes[i]) }
	sent := make(chan error, 1)
	go func() {
		var err error
		for i := range sizes {
			err = errors.Join(err, sender.SendBuffered(i, payload(i)))
		}
		sent <- errors.Join(err, sender.Flush())
	}()
	for i := range sizes {
		var head int
		if got, err := receiver.Receive(&head, nil); err != nil || head != i || !bytes.Equal(got, payload(i)) {
			t.Fatalf("frame %d arrived as %d, with %d bytes and %v", i, head, len(got), err)
		}
	}
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}
