BEGIN TRANSACTION;
CREATE TABLE accounts (
	name TEXT NOT NULL, 
	members TEXT NOT NULL, 
	default_for TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cpu_seconds BIGINT, 
	gpu_seconds BIGINT, parent TEXT, shares BIGINT, member_shares TEXT DEFAULT '{}' NOT NULL, limits TEXT DEFAULT '{}' NOT NULL, is_deleted BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "accounts" VALUES('past','@root root','','ever',NULL,NULL,NULL,1,'{}','{}',0);
INSERT INTO "accounts" VALUES('lab','root','','year',3600000000,3600000,NULL,1,'{}','{}',0);
INSERT INTO "accounts" VALUES('group','','','ever',NULL,NULL,'lab',3,'{}','{}',0);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	user TEXT NOT NULL, 
	via TEXT NOT NULL, 
	action TEXT NOT NULL, 
	details TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1798785289,'root','the island''s own socket','SetAccount','name=past add_members=root,@root','done');
INSERT INTO "audit" VALUES(2,1798785289,'root','the island''s own socket','SetAccount','name=lab add_members=root period=year cpu_seconds=3600000000 gpu_seconds=3600000','done');
INSERT INTO "audit" VALUES(3,1798785289,'root','the island''s own socket','SetAccount','name=group parent=lab shares=3','done');
INSERT INTO "audit" VALUES(4,1798785289,'root','the island''s own socket','CreateToken','id=1 name=revoked user=root scopes=read,submit created=2027-01-01T06:34:49Z expires=2027-01-31T06:34:49Z','done');
INSERT INTO "audit" VALUES(5,1798785289,'root','the island''s own socket','RevokeToken','id=1','done');
INSERT INTO "audit" VALUES(6,1798785289,'root','the island''s own socket','CreateToken','id=2 name=portal user=root scopes=read,submit,delegate created=2027-01-01T06:34:49Z expires=2027-01-31T06:34:49Z acts_for=@root','done');
INSERT INTO "audit" VALUES(7,1798785289,'root','the island''s own socket','CreateToken','id=3 name=sample user=root scopes=read,submit created=2027-01-01T06:34:49Z expires=2027-01-31T06:34:49Z','done');
INSERT INTO "audit" VALUES(8,1798785295,'root','the island''s own socket','DrainNodes','names=w5 reason=''a fan is broken''','done');
INSERT INTO "audit" VALUES(9,1798785295,'root','the island''s own socket','Submit','kind=KIND_JOB name=true nodes=2 partition=whole duration=1h guarantee=True requeue=2 priority=5 notify=end mail=ada@example.org idempotency_key=8690c2c1063ec936f1110751d1df880a','done');
INSERT INTO "audit" VALUES(10,1798785295,'root','the island''s own socket','Submit','kind=KIND_RESERVATION name=maintenance exclusive=True partition=whole on=w[1-4] duration=1h at=2027-03-22T06:34:55Z maintenance=True idempotency_key=8acc506a34766132709a0ba14a6e929b','done');
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('booked',72);
CREATE TABLE ledger (
	id INTEGER NOT NULL, 
	user TEXT NOT NULL, 
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	breach TEXT, 
	jobs BIGINT NOT NULL, 
	reservations BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	"end" BIGINT NOT NULL, 
	cpu_seconds BIGINT NOT NULL, 
	gpu_seconds BIGINT NOT NULL, 
	cpu_time_ms BIGINT, 
	peak_memory_mib BIGINT, 
	deadline BIGINT, 
	met BOOLEAN, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger" VALUES(1,'root','past','naïve ''name''',NULL,1,0,1798785289,1798785289,0,0,1,14,1798788889,1);
INSERT INTO "ledger" VALUES(3,'root','past','script',NULL,1,0,1798785289,1798785289,0,0,1,14,NULL,NULL);
INSERT INTO "ledger" VALUES(4,'root','past','script',NULL,1,0,1798785289,1798785289,0,0,1,14,NULL,NULL);
INSERT INTO "ledger" VALUES(5,'root','past','sleep',NULL,1,0,1798785289,1798785290,1,0,1,14,NULL,NULL);
INSERT INTO "ledger" VALUES(6,'root','past','no-such-command',NULL,1,0,1798785290,1798785290,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "ledger" VALUES(7,'root','lab','echo',NULL,1,0,1798785291,1798785291,0,0,1,14,NULL,NULL);
INSERT INTO "ledger" VALUES(9,'root','lab','make.pilot',NULL,1,0,1798785293,1798785294,1,0,300,43,NULL,NULL);
INSERT INTO "ledger" VALUES(10,'root','lab','make.pilot',NULL,1,0,1798785294,1798785295,1,0,279,43,NULL,NULL);
CREATE TABLE tokens (
	id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	user TEXT NOT NULL, 
	scopes TEXT NOT NULL, 
	acts_for TEXT NOT NULL, 
	host TEXT, 
	host_key TEXT, 
	created BIGINT NOT NULL, 
	expires BIGINT NOT NULL, 
	campaign BIGINT, 
	revoked BIGINT, 
	parent BIGINT, 
	PRIMARY KEY (id), 
	CONSTRAINT one_token_a_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES(1,'346af27c7561ff7760495827ebb74315ef463723dd474597b76490f3bc3a4c5b','revoked','root','read submit','',NULL,NULL,1798785289,4954977289,NULL,1798785289,NULL);
INSERT INTO "tokens" VALUES(2,'e0d9181a88a5995115f7c0f798d8a70efe2acfe94cfa7201332dfd0eecaac173','portal','root','delegate read submit','@root',NULL,NULL,1798785289,4954977289,NULL,NULL,NULL);
INSERT INTO "tokens" VALUES(3,'25d67fc4bea6a43ce154f0b74483f02e68333c1f8f578af13779553b73117e16','sample','root','read submit','',NULL,NULL,1798785289,4954977289,NULL,NULL,NULL);
CREATE INDEX ledger_by_end ON ledger ("end");
CREATE INDEX ledger_by_account ON ledger (account, "end");
COMMIT;
