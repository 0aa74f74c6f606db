// How a message looks, and the buttons under it.
import {picture} from './attachments.js';
import {copyButton, element, fit, iconButton, submitOnEnter} from './dom.js';
import * as format from './format.js';
import {MarkdownView} from './markdown.js';

/** The buttons that turn to a message's other versions, if it has any. */
function versions(message, siblings, actions) {
  if (siblings.length < 2) return null;
  const index = siblings.indexOf(message);
  const step = (name, label, other) => {
    const button = iconButton(name, label, () => actions.turnTo(other, label));
    return Object.assign(button, {disabled: !other});
  };
  return element(
      'span', {className: 'versions'}, step('previous', 'Previous version', siblings[index - 1]),
      `${index + 1} / ${siblings.length}`, step('next', 'Next version', siblings[index + 1]));
}

function summary({finish, timings, error}) {
  if (!finish) return error ? '' : 'Stopped';
  const parts = [
    finish === 'length' && 'Cut off by the end of the context',
    format.count(timings.predicted_n, 'token'),
    timings.predicted_n > 1 && `${format.rate(timings.predicted_per_second)} tokens/s`,
    timings.draft_n &&
        `${format.percent(timings.draft_n_accepted, timings.draft_n)} of drafts accepted`,
  ];
  return parts.filter(Boolean).join(' · ');
}

function article(className, label) {
  const node = element('article', {className, tabIndex: -1});
  node.setAttribute('aria-label', label);
  return node;
}

export class QuestionView {
  element = article('question', 'You');
  #message;
  #actions;
  #images;
  #text;
  #edit = iconButton('edit', 'Edit', () => this.#openEditor());
  #footer = element('footer');

  constructor(message, actions) {
    this.#message = message;
    this.#actions = actions;
    this.#images = element('div', {className: 'images'}, ...message.images?.map(picture) ?? []);
    this.#text = element('p', {className: 'plain', dir: 'auto'}, message.content);
    this.element.append(this.#images, this.#text, this.#footer);
  }

  update(siblings) {
    const turns = versions(this.#message, siblings, this.#actions) ?? '';
    this.#footer.replaceChildren(turns, copyButton('Copy', this.#message.content), this.#edit);
  }

  #openEditor() {
    const area = element('textarea', {value: this.#message.content, rows: 1});
    area.setAttribute('aria-label', 'Edit the message');
    const close = () => {
      this.element.replaceChildren(this.#images, this.#text, this.#footer);
      this.#edit.focus();
    };
    const form = element(
        'form', {className: 'editor'}, area,
        element('button', {type: 'button', onclick: close}, 'Cancel'),
        element('button', {className: 'primary'}, 'Send'));
    form.onsubmit = (event) => {
      event.preventDefault();
      const says = area.value.trim() || this.#message.images?.length;
      if (says) this.#actions.edit(this.#message, area.value);
    };
    form.onkeydown = (event) => {
      if (event.key !== 'Escape') return;
      event.stopPropagation();
      close();
    };
    submitOnEnter(area);
    this.element.replaceChildren(this.#images, form);
    fit(area);
    area.focus();
  }
}

export class AnswerView {
  element = article('answer', 'The model');
  #message;
  #actions;
  #label = element('summary');
  #thinking = new MarkdownView();
  #fold = element('details', {}, this.#label, this.#thinking.element);
  #answer = new MarkdownView();
  #waiting = element('p', {className: 'waiting'});
  #error = element('p', {className: 'error'});
  #footer = element('footer');

  constructor(message, actions) {
    this.#message = message;
    this.#actions = actions;
    this.#fold.ontoggle = () => this.#showThinking();
    this.element.append(this.#fold, this.#answer.element, this.#waiting, this.#error, this.#footer);
  }

  /** `live` says that the message is still being written. */
  update(siblings, live) {
    const message = this.#message;
    const {content, thinking, thinkingSeconds, progress, error} = message;
    this.element.setAttribute('aria-busy', live);

    this.#fold.hidden = !thinking;
    const busy = live && !content;
    this.#label.classList.toggle('waiting', busy);
    if (thinking) {
      const seconds = format.duration(thinkingSeconds);
      this.#label.textContent = busy ? `Thinking for ${seconds}` : `Thought for ${seconds}`;
    }
    this.#showThinking();
    this.#answer.show(content);

    this.#waiting.hidden = !busy || Boolean(thinking);
    this.#waiting.textContent = progress ?
        `Reading the prompt, ${format.percent(progress.processed, progress.total)}` :
        'Waiting for the model';
    Object.assign(this.#error, {hidden: !error, textContent: error});
    if (live) return this.#footer.replaceChildren();
    this.#footer.replaceChildren(
        versions(message, siblings, this.#actions) ?? '', content && copyButton('Copy', content),
        iconButton('retry', 'Retry', () => this.#actions.retry(message)),
        element('span', {className: 'summary'}, summary(message)));
  }

  /** Thinking can be long, and costs nothing while it is folded. */
  #showThinking() {
    if (this.#fold.open) this.#thinking.show(this.#message.thinking ?? '');
  }
}
