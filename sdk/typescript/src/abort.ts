// Aborting a call that makes something.

/**
 * The daemon finishes such a call even if its client goes away. So an abort rejects at once, but
 * lets `make` run to its end, and then undoes what it made.
 */
export async function undoneOnAbort<T>(
  signal: AbortSignal | undefined,
  make: () => Promise<T>,
  undo: (made: T) => Promise<unknown>,
): Promise<T> {
  signal?.throwIfAborted();
  const making = make();
  let onAbort = () => {};
  const aborted = new Promise<void>((resolve) => (onAbort = resolve));
  signal?.addEventListener("abort", onAbort);
  await Promise.race([making.catch(() => {}), aborted]);
  signal?.removeEventListener("abort", onAbort);
  if (signal?.aborted) {
    // Nobody is left to hear of a failure.
    making.then(undo).catch(() => {});
    signal.throwIfAborted();
  }
  return making;
}
