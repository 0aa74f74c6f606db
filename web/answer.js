// One answer, on its way from the server into a message.
import {complete} from './api.js';
import {settings} from './settings.js';

function contentOf({content, images}) {
  if (!images?.length) return content;
  const parts = images.map((url) => ({type: 'image_url', image_url: {url}}));
  return [...parts, {type: 'text', text: content}];
}

function requestFor(messages) {
  const {system, temperature, thinking} = settings();
  // With the earlier thinking, the prompt continues the one that the server has cached.
  const turns = messages.map((message) => {
    return {role: message.role, content: contentOf(message), reasoning_content: message.thinking};
  });
  return {
    messages: system.trim() ? [{role: 'system', content: system}, ...turns] : turns,
    temperature: temperature === '' ? undefined : Number(temperature),
    reasoning_effort: thinking ? undefined : 'none',
  };
}

/**
 * Fills in the last of `branch`, and calls `changed` at each step. Beside `content` it may get:
 *
 * - `thinking` and `thinkingSeconds`;
 * - `progress`, while the prompt is being read;
 * - `finish` and `timings` at a proper end, or `error`, or neither if it was stopped.
 */
export async function fillAnswer(branch, signal, changed) {
  const message = branch.at(-1);
  let thinkingBegan;
  try {
    for await (const chunk of complete(requestFor(branch.slice(0, -1)), signal)) {
      const {delta, finish_reason: finish} = chunk.choices[0];
      message.progress = chunk.prompt_progress;
      message.content += delta.content ?? '';
      if (delta.reasoning_content) {
        thinkingBegan ??= performance.now();
        message.thinking = (message.thinking ?? '') + delta.reasoning_content;
        message.thinkingSeconds = (performance.now() - thinkingBegan) / 1000;
      }
      if (finish) Object.assign(message, {finish, timings: chunk.timings});
      changed();
    }
  } catch (error) {
    if (!signal.aborted) message.error = error.message;
  }
}
