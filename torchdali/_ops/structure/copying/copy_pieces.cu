// Makes each row of the target from pieces, which the table lists from left to right.
#include "runs.cuh"

struct Job : JobHeader { int rows, row_bytes, pieces; };

// The rows of a piece lie end to end. A negative address is the complement of a source offset.
struct alignas(16) Piece {
  i64 address;
  int start, length;
};

KERNEL(THREADS) copy_pieces(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const Piece* __restrict__ pieces = (const Piece*)task.table;
  Divisor row_bytes;
  row_bytes.set(job.row_bytes);

  write_runs(task, job.rows * job.row_bytes, [&](u32 row) -> Run {
    const int column = row_bytes.split(row);
    int low = 0, high = job.pieces;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      if (pieces[middle].start <= column) low = middle; else high = middle;
    }
    const Piece piece = pieces[low];
    const u8* first = piece.address < 0 ? task.source + ~piece.address : (const u8*)piece.address;
    const int within = column - piece.start;
    return {first + (row * piece.length + within), first, first + job.rows * piece.length,
            piece.length - within};
  });
}
