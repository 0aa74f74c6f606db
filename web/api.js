// Requests to the server, and the prompt for its key. Paths are relative, so the page also works
// under a proxy's prefix.
import {$} from './dom.js';

const KEY = 'lode.key';
let asking = null;  // Requests that are refused together share one prompt.

const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

function askForKey() {
  const dialog = $('#login');
  const form = dialog.querySelector('form');
  $('#refused').hidden = !storedKey();
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  dialog.showModal();
  form.elements.key.select();
  return new Promise((resolve) => {
    dialog.oncancel = (event) => event.preventDefault();  // Nothing works without a key.
    dialog.onclose = () => {
      const {key, remember} = form.elements;
      (remember.checked ? localStorage : sessionStorage).setItem(KEY, key.value.trim());
      asking = null;
      resolve();
    };
  });
}

/** A header's value is bytes, which fetch takes as one character each. */
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function request(path, options = {}) {
  for (;;) {
    const key = storedKey();
    const headers = {'Content-Type': 'application/json'};
    if (key) headers.Authorization = `Bearer ${asHeader(key)}`;
    const response = await fetch(path, {...options, headers}).catch(() => {
      throw new Error('Cannot reach the server. Is lode serve still running?');
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
    }
    if (key === storedKey()) asking ??= askForKey();
    await asking;
  }
}

export async function get(path) {
  return (await request(path)).json();
}

/** Yields the chunks of a streamed chat completion, and throws unless the stream ends properly. */
export async function* complete(fields, signal) {
  const body = JSON.stringify({...fields, stream: true, return_progress: true});
  const response = await request('v1/chat/completions', {method: 'POST', body, signal});
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = '';;) {
    const {value, done} = await reader.read().catch(() => ({done: true}));
    if (done) throw new Error('The connection to the server was lost.');
    const lines = (unfinished + value).split('\n');
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === 'data: [DONE]') return;
      if (!line.startsWith('data: ')) continue;
      const chunk = JSON.parse(line.slice('data: '.length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
