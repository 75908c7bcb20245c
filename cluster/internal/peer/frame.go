package peer

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A frame is a JSON head followed by a payload of raw bytes, so that batches are sent exactly as
// they are stored. The lengths are big-endian:
//
//	head length u32 | payload length u32 | head | payload
const (
	framePrefixBytes = 8
	maxHeadBytes     = 16 << 20
	maxPayloadBytes  = 1 << 30
)

// appendFrameHead appends the two lengths and the JSON head of a frame to dst.
func appendFrameHead(dst []byte, head any, payloadBytes int) ([]byte, error) {
	encoded, err := json.Marshal(head, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	if err := checkFrameSize(int64(len(encoded)), int64(payloadBytes)); err != nil {
		return nil, err
	}
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(encoded)))
	dst = binary.BigEndian.AppendUint32(dst, uint32(payloadBytes))
	return append(dst, encoded...), nil
}

func writeFrame(w io.Writer, head any, payload []byte) error {
	encoded, err := appendFrameHead(nil, head, len(payload))
	if err != nil {
		return err
	}
	if _, err := w.Write(encoded); err != nil {
		return err
	}
	_, err = w.Write(payload)
	return err
}

// readFrame decodes a frame's head and appends its payload to dst.
func readFrame(r io.Reader, head any, dst []byte) ([]byte, error) {
	var prefix [framePrefixBytes]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	headBytes, payloadBytes := binary.BigEndian.Uint32(prefix[:]), binary.BigEndian.Uint32(prefix[4:])
	if err := checkFrameSize(int64(headBytes), int64(payloadBytes)); err != nil {
		return nil, err
	}
	withHead, err := readGrowing(r, dst, int(headBytes))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(withHead[len(dst):], head); err != nil {
		return nil, err
	}
	return readGrowing(r, withHead[:len(dst)], int(payloadBytes))
}

// readGrowing appends n bytes from r to dst. It grows dst in steps, so that a frame that claims a
// large length uses little memory until its bytes really arrive.
func readGrowing(r io.Reader, dst []byte, n int) ([]byte, error) {
	for n > 0 {
		step, filled := min(n, max(4<<20, len(dst))), len(dst)
		dst = slices.Grow(dst, step)[:filled+step]
		if _, err := io.ReadFull(r, dst[filled:]); err != nil {
			return nil, err
		}
		n -= step
	}
	return dst, nil
}

func checkFrameSize(headBytes, payloadBytes int64) error {
	if headBytes > maxHeadBytes || payloadBytes > maxPayloadBytes {
		return fmt.Errorf("a frame of %d + %d bytes is over the limit of %d + %d", headBytes, payloadBytes, maxHeadBytes, maxPayloadBytes)
	}
	return nil
}
