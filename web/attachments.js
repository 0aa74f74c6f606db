// The images that go with the next message: picked, pasted or dropped. Each is a data: URL.
import {$, element, iconButton, notify} from './dom.js';

const SERVER_TYPES = ['image/png', 'image/jpeg', 'image/webp', 'image/gif'];
// Every request repeats the chat's images, and the server scales larger ones down by default.
const MOST_BYTES = 2 << 20;
const MOST_PIXELS = 2048 * 2048;

let attached = [];
let reading = Promise.resolve();

/** A JPEG of at most MOST_PIXELS, over white. */
function shrink(bitmap) {
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext('2d');
  Object.assign(context, {fillStyle: 'white', imageSmoothingQuality: 'high'});
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.convertToBlob({type: 'image/jpeg', quality: 0.92});
}

async function asUrl(file) {
  const bitmap = await createImageBitmap(file);
  const suits = SERVER_TYPES.includes(file.type) && file.size <= MOST_BYTES;
  const reader = new FileReader();
  reader.readAsDataURL(suits ? file : await shrink(bitmap));
  bitmap.close();
  await new Promise((onload, onerror) => Object.assign(reader, {onload, onerror}));
  return reader.result;
}

export const picture = (src, index) => element('img', {src, alt: `Image ${index + 1}`});

function draw() {
  $('#attached').replaceChildren(...attached.map((url, index) => {
    const remove = iconButton('close', `Remove image ${index + 1}`, () => {
      attached.splice(index, 1);
      draw();
      $('#prompt').focus();
    });
    return element('li', {}, picture(url, index), remove);
  }));
}

function attach(files) {
  if ($('#attach').hidden) return notify('This server reads no images: it has no vision tower.');
  notify();
  for (const file of files) {
    const add = async () => attached.push(await asUrl(file));
    const refuse = () => notify(`Cannot read ${file.name} as an image. Save it as PNG or JPEG.`);
    reading = reading.then(add).then(draw, refuse);
  }
}

/** Resolves once every image that has been attached is there to take. */
export const imagesRead = () => reading;

export function takeImages() {
  const taken = attached;
  attached = [];
  draw();
  return taken;
}

export function setUpAttachments() {
  const picker = $('#picker');
  $('#attach').onclick = () => picker.click();
  picker.onchange = () => {
    attach(picker.files);
    picker.value = '';  // The same file may be picked again.
  };
  $('#prompt').onpaste = (event) => {
    const {files, types} = event.clipboardData;
    // Office programs copy a picture of a text along with the text.
    if (!files.length || (types.includes('text/plain') && types.includes('text/html'))) return;
    event.preventDefault();
    attach(files);
  };

  const chat = $('#chat');
  chat.ondragover = chat.ondragleave = chat.ondrop = (event) => {
    if (!event.dataTransfer.types.includes('Files')) return;
    event.preventDefault();  // The browser would leave the page to show the file.
    $('#composer').classList.toggle('dropping', event.type === 'dragover');
    if (event.type === 'drop') attach(event.dataTransfer.files);
  };
}
