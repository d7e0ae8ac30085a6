// The Record and Upload buttons of recorder.py.
const CHUNK_BYTES = 4 * 2 ** 20; // one Jupyter message may hold 10 MB
const MAX_RECORDING_MINUTES = 30;

function render({ model, el }) {
  const addElement = (tag, properties) => Object.assign(el.appendChild(document.createElement(tag)), properties);
  const className = "jupyter-widgets jupyter-button widget-button";
  const recordButton = addElement("button", { className, textContent: "Record" });
  const uploadButton = addElement("button", { className, textContent: "Upload" });
  const fileInput = addElement("input", { type: "file", hidden: true });
  const status = addElement("span", { role: "status", className: "tex2jax_ignore mathjax_ignore" });
  const setStatus = (text) => (status.textContent = text && ` ${text}`);
  let recorder;

  // Send one chunk, and wait for the kernel's reply.
  function sendChunk(header, buffer) {
    const id = Math.random().toString(36);
    return new Promise((resolve, reject) => {
      const handleReply = (reply) => {
        if (reply.id !== id) return;
        model.off("msg:custom", handleReply);
        reply.error ? reject(new Error(reply.error)) : resolve();
      };
      model.on("msg:custom", handleReply);
      model.send({ id, ...header }, undefined, [buffer]);
    });
  }

  async function sendFile(file) {
    const { name, size } = file;
    model.send({ selected: name }); // clears the previous result, even if this file is refused
    const maxBytes = model.get("max_bytes");
    if (size > maxBytes) return setStatus(`${name} is too large: the limit is ${maxBytes / 2 ** 30} GiB.`);
    if (size === 0) return setStatus(`${name} is empty.`);
    recordButton.disabled = uploadButton.disabled = true;
    try {
      for (let offset = 0; offset < size; offset += CHUNK_BYTES) {
        const isLastChunk = offset + CHUNK_BYTES >= size;
        setStatus(isLastChunk ? `Analysing ${name}…` : `Sending ${name}: ${Math.round((100 * offset) / size)}%`);
        await sendChunk({ name, size, offset }, await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer());
      }
      setStatus("");
    } catch (error) {
      setStatus(`${name} failed: ${error.message}`);
    }
    recordButton.disabled = uploadButton.disabled = false;
  }

  async function startRecording() {
    if (!window.isSecureContext) {
      throw new Error("browsers allow it only over https or on localhost, not over plain http. Upload still works.");
    }
    // The browser's own processing would flatten the dynamics that carry emotion.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const stream = await navigator.mediaDevices.getUserMedia({ audio });
    const name = `microphone at ${new Date().toTimeString().slice(0, 8).replaceAll(":", "-")}`;
    const timer = setTimeout(() => recorder.stop(), MAX_RECORDING_MINUTES * 60_000);
    recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128000 });
    recorder.ondataavailable = ({ data }) => {
      clearTimeout(timer);
      stream.getTracks().forEach((track) => track.stop());
      recordButton.textContent = "Record";
      uploadButton.disabled = false;
      sendFile(new File([data], name));
    };
    recorder.start();
    recordButton.textContent = "Stop";
    uploadButton.disabled = true;
    setStatus(`Recording, for ${MAX_RECORDING_MINUTES} minutes at most.`);
  }

  recordButton.onclick = async () => {
    if (recorder?.state === "recording") return recorder.stop();
    recordButton.disabled = true;
    await startRecording().catch((error) => setStatus(`No microphone: ${error.message}`));
    recordButton.disabled = false;
  };
  uploadButton.onclick = () => fileInput.click();
  fileInput.onchange = () => {
    const [file] = fileInput.files;
    fileInput.value = ""; // or choosing the same file again would do nothing
    if (file) sendFile(file);
  };
  return () => recorder?.stop();
}

export default { render };
