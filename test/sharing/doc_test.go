// Package sharing runs noisy clients beside a quiet one, and heavy loads in a small box. It needs Linux.
//
// The loads are small enough for CI. To run them at full size, in the chart's 384 MiB:
//
//	go test ./test/sharing -v -parallel 1 -full
package sharing
