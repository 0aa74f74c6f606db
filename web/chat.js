// The chat on show: its messages, the box to write in, and the answers under way.
import {fillAnswer} from './answer.js';
import {imagesRead, setUpAttachments, takeImages} from './attachments.js';
import {$, fit, submitOnEnter} from './dom.js';
import {Chat} from './history.js';
import {AnswerView, QuestionView} from './message.js';

const SAVE_EVERY_MS = 1000;

let chat = new Chat();
let views = new Map();  // by message, for the branch on show
let onSaved;
/** By the chat's id. An answer goes on while another chat or the monitor is on show. */
const underWay = new Map();

const actions = {
  edit: (message, text) => ask(message.parent, text, message.images),
  retry: (message) => answer(message.parent),
  turnTo(message, label) {
    chat.turnTo(message);
    draw();
    const {element} = views.get(message);
    (element.querySelector(`[title="${label}"]:enabled`) ?? element).focus();
    chat.save();
  },
};

function updateView(message) {
  const live = underWay.get(chat.id)?.message === message;
  views.get(message)?.update(chat.after(message.parent), live);
}

let followedTo = 0;  // where the page itself last scrolled to

function scrollToEnd() {
  const scroller = $('#scroller');
  scroller.scrollTop = scroller.scrollHeight;
  followedTo = scroller.scrollTop;
}

/** Does `change`, and keeps the end in sight unless the reader has scrolled away from it. */
function following(change) {
  const {scrollTop, scrollHeight, clientHeight} = $('#scroller');
  const follows = scrollTop + 2 >= Math.min(followedTo, scrollHeight - clientHeight);
  change();
  followedTo = Infinity;
  if (follows) scrollToEnd();
}

function draw() {
  const viewOf = (message) => {
    const View = message.role === 'user' ? QuestionView : AnswerView;
    return views.get(message) ?? new View(message, actions);
  };
  views = new Map(chat.branch.map((message) => [message, viewOf(message)]));
  chat.branch.forEach(updateView);
  $('#messages').replaceChildren(...[...views.values()].map((view) => view.element));
  drawButtons();
}

function drawButtons() {
  const busy = underWay.has(chat.id);
  const focused = document.activeElement === $(busy ? '#send' : '#stop');
  $('#send').hidden = busy;
  $('#stop').hidden = !busy;
  if (focused) $(busy ? '#stop' : '#send').focus();
}

/** Returns a function that asks for `work` soon, and lets it take a fifth of the time at most. */
function paced(work, leastPause) {
  let pending = false;
  let earliest = 0;
  const run = () => {
    const start = performance.now();
    pending = false;
    work();
    earliest = start + Math.max(leastPause, 5 * (performance.now() - start));
  };
  return () => {
    if (!pending) setTimeout(run, earliest - performance.now());
    pending = true;
  };
}

/** Has the model answer the message with this id, in place of any answer under way in the chat. */
async function answer(parent, ...unsaved) {
  const own = chat;
  stop();
  const message = own.add(parent, 'assistant', '');
  const work = {chat: own, message, controller: new AbortController()};
  underWay.set(own.id, work);
  draw();
  scrollToEnd();
  focusPrompt();
  $('#announcer').textContent = '';
  own.save(...unsaved, message).then(() => onSaved(own.id, own === chat));

  const live = () => underWay.get(own.id) === work;
  const save = () => work.deleted || own.save(message);
  const saveSoon = paced(() => live() && save(), SAVE_EVERY_MS);
  const drawSoon = paced(() => live() && following(() => updateView(message)), 30);
  await fillAnswer(own.branch, work.controller.signal, () => {
    saveSoon();
    drawSoon();
  });

  if (live()) underWay.delete(own.id);
  following(() => updateView(message));
  drawButtons();
  $('#announcer').textContent = message.error ?? 'The answer has ended.';
  await save();
}

function ask(parent, text, images) {
  const question = Object.assign(chat.add(parent, 'user', text), {images});
  return answer(question.id, question);
}

function stop() {
  underWay.get(chat.id)?.controller.abort();
}

/** Not on a phone, where the keyboard would cover the answer. */
function focusPrompt() {
  if (!matchMedia('(pointer: coarse)').matches) $('#prompt').focus();
}

/** Ends the answer in a chat that is about to be deleted, so that it is not saved again. */
export function abandon(id) {
  const work = underWay.get(id);
  if (work) Object.assign(work, {deleted: true}).controller.abort();
}

/** Shows the chat with this id, or a new one if there is none. */
export async function showChat(id) {
  chat = underWay.get(id)?.chat ?? await Chat.load(id) ?? new Chat();
  draw();
  scrollToEnd();
  focusPrompt();
}

/** `saved` gets the id of a chat that has a new message, and whether that chat is on show. */
export function setUpChat(saved) {
  onSaved = saved;
  const prompt = $('#prompt');
  submitOnEnter(prompt);
  setUpAttachments();
  $('#composer').onsubmit = async (event) => {
    event.preventDefault();
    await imagesRead();
    if (underWay.has(chat.id)) return;
    const images = takeImages();
    if (!prompt.value.trim() && !images.length) return;
    ask(chat.branch.at(-1)?.id ?? null, prompt.value, images);
    prompt.value = '';
    fit(prompt);
  };
  $('#stop').onclick = stop;
  addEventListener('keydown', (event) => {
    const elsewhere = $('#chat[hidden], dialog[open]') || event.isComposing;
    if (event.key === 'Escape' && !elsewhere) stop();
  });
}
