// The HTTP API client, and the timing helpers for polling it. An error response throws the server's message.

/** The response of `about`, plus that of `cameras` under that key. It is reloaded whenever a view opens. */
export const session = {};

/** Encodes `params` as a query. An array repeats its key; null, undefined, "" and false are omitted. */
export function buildQuery(params) {
  const pairs = Object.entries(params).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "" && value !== false));
}

/** Returns the absolute URL of the API route `path`, with `params` as its query. */
export function buildApiUrl(path, params = {}) {
  // fetch rejects a URL that contains credentials, so the base is rebuilt without them.
  return new URL(`api/${path}?${buildQuery(params)}`, location.origin + location.pathname).href;
}

/** Resolves after `milliseconds`, or rejects then if `signal` has aborted. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve, reject) => {
    setTimeout(() => (signal?.aborted ? reject(signal.reason) : resolve()), milliseconds);
  });
}

/**
 * Returns the successful response of the API route `path`. Retries while the server is busy (status 429 with
 * Retry-After: 1), and on any other error status throws an error with that `status`.
 */
export async function fetchResponse(path, params, options = {}) {
  for (;;) {
    const response = await fetch(buildApiUrl(path, params), options).catch((error) => {
      throw options.signal?.aborted
        ? error
        : new Error("The server does not answer. Check that seareel serve is running.");
    });
    if (response.ok) return response;
    // The session has ended, so the server answers a reload with the sign-in form.
    if (response.status === 401) location.reload();
    if (response.status !== 429 || response.headers.get("Retry-After") !== "1") {
      const { error } = await response.json().catch(() => ({}));
      throw Object.assign(new Error(error ?? `The server answered ${response.status}.`), { status: response.status });
    }
    await sleep(300 + 700 * Math.random(), options.signal);
  }
}

/** Sends a GET request and returns the parsed JSON response. */
export async function getJson(path, params = {}, signal = undefined) {
  return (await fetchResponse(path, params, { signal })).json();
}

/** Sends `body`, a file or a JSON-serializable value. Returns the parsed JSON response, or null for status 204. */
export async function sendRequest(method, path, params, body, signal) {
  const isFile = body instanceof Blob;
  if (isFile && body.size > session.most_upload_bytes) {
    throw new Error(`${body.name}: this is too large; send at most ${session.most_upload_bytes / 1e6} MB`);
  }
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  const response = await fetchResponse(path, params, {
    method,
    headers,
    signal,
    body: isFile ? body : JSON.stringify(body),
  });
  return response.status === 204 ? null : response.json();
}

/** Wraps `callback` so that runs never overlap. All the calls made during a run cause one more run. */
export function coalesceCalls(callback) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await callback();
      }
    } finally {
      isRunning = false;
    }
  };
}

/** Calls `callback` every `intervalMs` while the document is visible, until `signal` aborts. */
export function repeatWhileVisible(intervalMs, callback, signal) {
  const timer = setInterval(() => document.hidden || callback(), intervalMs);
  signal.addEventListener("abort", () => clearInterval(timer));
}
